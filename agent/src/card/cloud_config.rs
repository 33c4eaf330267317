//! Reads a board's tags from `coreos.fleet.metadata` in a cloud-config, as CoreOS fleet did.

use drupe_config::settings::{Source, check_declared_label};
use drupe_wire::Labels;
use granit_parser::{Event, Parser};

const PATH: [&str; 3] = ["coreos", "fleet", "metadata"];

/// A map or a list that is being read.
struct Level {
    is_map: bool,
    /// The key whose value is being read.
    key: Option<String>,
}

/// Returns the tags as labels.
///
/// This reads the parser's events and builds no tree. So YAML aliases cannot exhaust memory, and
/// the agent stays small.
pub fn labels(source: &Source) -> Result<Labels, String> {
    let (mut labels, mut levels) = (Labels::new(), Vec::<Level>::new());
    // A user-data file can also be a shell script, which is not YAML.
    if !source.text.contains("coreos") || source.text.starts_with("#!") {
        return Ok(labels);
    }
    for event in Parser::new_from_str(&source.text) {
        let (event, span) = event.map_err(|error| source.error(error))?;
        let refuse = |cause: &str| source.error_on_line(span.start.line(), cause);
        let is_wanted = levels.iter().map(|level| level.key.as_deref()).eq(PATH.map(Some));
        match &event {
            Event::Scalar { value: text, .. } if is_wanted => {
                labels.extend(parse(text).map_err(|cause| refuse(&cause))?)
            }
            Event::MappingStart { .. } | Event::SequenceStart { .. } | Event::Alias { .. }
                if is_wanted =>
            {
                return Err(refuse(
                    "write coreos.fleet.metadata as one string, such as ssd=true,site=barn",
                ));
            }
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                levels
                    .push(Level { is_map: matches!(event, Event::MappingStart { .. }), key: None });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => _ = levels.pop(),
            Event::Scalar { .. } | Event::Alias { .. } => {}
            _ => continue,
        }
        // The nodes in a map alternate between keys and values.
        if let Some(level) = levels.last_mut().filter(|level| level.is_map) {
            let text = if let Event::Scalar { value: text, .. } = &event {
                text.to_string()
            } else {
                String::new()
            };
            level.key = level.key.is_none().then_some(text);
        }
    }
    Ok(labels)
}

/// Parses `KEY=VALUE,...`. As in fleet, the last value of a key wins. Unlike in fleet, an entry
/// without `=` is an error.
fn parse(metadata: &str) -> Result<Labels, String> {
    let pair = |piece: &str| {
        let (key, value) = piece
            .split_once('=')
            .ok_or(format!("write the tag {:?} as KEY=VALUE", piece.trim()))?;
        check_declared_label(key.trim(), value.trim())
            .map(|()| (key.trim().into(), value.trim().into()))
    };
    metadata.split(',').filter(|piece| !matches!(piece.trim(), "" | "~")).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let labels = labels(&Source::new("user-data", text.as_bytes())?)?;
        Ok(labels.iter().map(|(key, value)| format!("{key}={value};")).collect())
    }

    #[test]
    fn only_the_fleets_metadata_is_taken() {
        let text = "#cloud-config\r\nmetadata: no=1\r\ncoreos:\r\n  units: [{fleet: {metadata: no=2}}]\r\n  fleet:\r\n    \
                    public-ip: metadata\r\n    metadata: \" a = 1 , controlPlane=true,a=2\"\r\n  etcd: {metadata: no=3}\r\n";
        assert_eq!(read(text).unwrap(), "a=2;controlPlane=true;");
        assert_eq!(read("coreos: {fleet: {metadata: ssd=true}}").unwrap(), "ssd=true;");
        assert_eq!(read("#cloud-config\n").unwrap(), "");
    }

    #[test]
    fn what_fleet_would_drop_is_refused_with_its_line() {
        for (value, cause) in [
            ("ssd,a=1", "as KEY=VALUE"),
            ("a=b=c", "must be up to 63"),
            ("{ssd: true}", "as one string"),
        ] {
            let error = read(&format!("coreos:\n  fleet:\n    metadata: {value}\n")).unwrap_err();
            assert!(error.starts_with("user-data:3: ") && error.contains(cause), "{error}");
        }
    }
}
