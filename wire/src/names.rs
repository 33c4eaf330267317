//! Kubernetes' rules for names and labels. Each error is the end of a sentence that starts with the
//! value.

pub type Verdict = Result<(), &'static str>;

fn is_word(text: &str, max: usize, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= max
        && bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn require(is_valid: bool, otherwise: &'static str) -> Verdict {
    if is_valid { Ok(()) } else { Err(otherwise) }
}

/// Checks a DNS label, such as the name of a namespace or a container.
pub fn dns_label(text: &str) -> Verdict {
    require(
        is_word(text, 63, is_lower, b"-"),
        "must be 1 to 63 lower-case letters, digits or '-', with no '-' at either end",
    )
}

/// Checks a DNS subdomain, which is the rule for the names of most objects.
pub fn dns_name(text: &str) -> Verdict {
    require(
        text.len() <= 253 && text.split('.').all(|part| is_word(part, 253, is_lower, b"-")),
        "must be 1 to 253 lower-case letters, digits, '-' or '.', with a letter or digit at each \
         end and around each '.'",
    )
}

/// Checks a node's name. It is limited to 63 bytes, because it is also the value of the
/// `kubernetes.io/hostname` label.
pub fn node_name(text: &str) -> Verdict {
    require(
        text.len() <= 63 && dns_name(text).is_ok(),
        "must be 1 to 63 lower-case letters, digits, '-' or '.', with a letter or digit at each end",
    )
}

pub fn label_key(text: &str) -> Verdict {
    let (domain, name) = text.split_once('/').map_or((None, text), |(d, name)| (Some(d), name));
    require(
        domain.is_none_or(|domain| dns_name(domain).is_ok())
            && is_word(name, 63, u8::is_ascii_alphanumeric, b"-_."),
        "must be 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end, \
         after an optional prefix such as example.com/",
    )
}

pub fn label_value(text: &str) -> Verdict {
    require(
        text.is_empty() || is_word(text, 63, u8::is_ascii_alphanumeric, b"-_."),
        "must be up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end",
    )
}

pub fn label(key: &str, value: &str) -> Result<(), String> {
    label_key(key).map_err(|rule| format!("the label key {key:?} {rule}"))?;
    label_value(value).map_err(|rule| format!("the value {value:?} of the label {key} {rule}"))
}

/// Parses `KEY=VALUE` from a command line.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE, as in ssd=true")?;
    label(key, value)?;
    Ok((key.into(), value.into()))
}

/// Whether only an operator or a token may set this label. Authorization depends on such labels, so
/// a board cannot declare them.
pub fn is_reserved_label(key: &str) -> bool {
    let Some((domain, _)) = key.split_once('/') else { return false };
    let within =
        |parent| domain.strip_suffix(parent).is_some_and(|s| s.is_empty() || s.ends_with('.'));
    ["drupe.io", "node-role.kubernetes.io", "node-restriction.kubernetes.io"]
        .into_iter()
        .any(within)
        || key == "kubernetes.io/hostname"
}

/// Checks the values of the attributes that have a meaning in Drupe. Any other label passes.
pub fn attribute(key: &str, value: &str) -> Result<(), String> {
    let spellings = match value {
        "aarch64" | "arm64v8" | "armv8" | "arm/v8" => Some(("arm64", "arm64")),
        "arm/v7" | "armv7l" | "arm32v7" | "armhf" => Some(("armv7", "arm")),
        "arm/v6" | "armv6l" | "arm32v6" => Some(("armv6", "arm")),
        "x86_64" | "x86-64" | "x64" => Some(("amd64", "amd64")),
        _ => None,
    };
    if let ("arch", Some((spelling, _))) | ("kubernetes.io/arch", Some((_, spelling))) =
        (key, spellings)
    {
        return Err(format!("in {key}, {value} is spelled {spelling}"));
    }
    let allowed: &[&str] = match key {
        "ssd" | "public_ip" => &["true", "false"],
        "arch" => &["arm64", "armv7", "armv6", "amd64"],
        _ => return Ok(()),
    };
    if allowed.contains(&value) {
        return Ok(());
    }
    Err(format!("{key} is one of {}, never {value:?}", allowed.join(", ")))
}

/// Returns an image's name without its tag or digest.
pub fn repository(name: &str) -> &str {
    let name = name.split('@').next().unwrap_or(name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(start, _)| start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_name_cannot_leave_its_topic() {
        for name in ["", "a/b", "+", "#", "a\0", "Pi", "pi_1", "-a", "a..b", &"a".repeat(64)] {
            assert!(node_name(name).is_err(), "{name:?}");
        }
        assert_eq!(node_name("pi-4.barn"), Ok(()));
    }

    #[test]
    fn labels_follow_kubernetes() {
        for good in ["public_ip=", "example.com/Disk.Type=NVMe_1.4"] {
            assert!(parse_label(good).is_ok(), "{good}");
        }
        for bad in ["ssd", "=1", "a/b/c=1", "/a=1", "site=living room", "a=b=c", "é=1"] {
            assert!(parse_label(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn reserved_domains_include_their_subdomains_and_no_look_alikes() {
        assert!(is_reserved_label("drupe.io/collection") && is_reserved_label("a.drupe.io/b"));
        assert!(is_reserved_label("node-role.kubernetes.io/control-plane"));
        assert!(!is_reserved_label("notdrupe.io/a") && !is_reserved_label("drupe.io"));
    }
}
