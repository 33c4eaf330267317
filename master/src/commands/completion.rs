//! `drupe completion`. clap writes the script for commands and flags. A few more lines make the
//! script ask this program for the names of objects.

use std::io::Write;
use std::time::Duration;

use clap::{Arg, Command};
use clap_complete::Shell;
use drupe_model::Kind;

use crate::client::Client;
use crate::output::print_line;
use crate::select;

/// A shell waits no longer than this for a master that does not answer.
const TIMEOUT: Duration = Duration::from_secs(2);
const WORKLOADS: [Kind; 3] = [Kind::DaemonSet, Kind::Deployment, Kind::StatefulSet];

const BASH: &str = r#"
_drupe_names() {
    local names
    names=$(drupe completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
    if [[ -n $names ]]; then COMPREPLY=($names); else _drupe "$@"; fi
}
complete -F _drupe_names -o bashdefault -o default drupe
"#;
const ZSH: &str = r#"
_drupe_names() {
    local -a names=(${(f)"$(drupe completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#names )); then compadd -a names; else _drupe "$@"; fi
}
compdef _drupe_names drupe
"#;
const FISH: &str = "
complete -c drupe -a '(drupe completion fish -- (commandline -opc)[2..] (commandline -ct) 2>/dev/null)'
";

#[derive(clap::Args)]
pub struct Options {
    /// The shell to print the script for
    shell: Shell,
    /// Print the names that could complete the last of these words. The scripts use this
    #[arg(last = true, hide = true)]
    words: Vec<String>,
}

/// Returns the completion script for `command`, which is the command line of `drupe`.
pub fn script(shell: Shell, command: &mut Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, command, "drupe", &mut script);
    let names = match shell {
        Shell::Bash => BASH,
        Shell::Zsh => ZSH,
        Shell::Fish => FISH,
        _ => "",
    };
    [&script, names.as_bytes()].concat()
}

pub async fn run(options: Options, mut command: Command) -> anyhow::Result<()> {
    let Some((partial, before)) = options.words.split_last() else {
        return Ok(std::io::stdout().write_all(&script(options.shell, &mut command))?);
    };
    command.build();
    let line = Line::read(&command, before);
    let sources = line.sources(partial);
    if sources.is_empty() {
        return Ok(());
    }
    let mut client = Client::new(line.flag("kubeconfig").map(Into::into), line.flag("namespace"))?;
    let print = async {
        for (kind, prefix) in sources {
            // A user may be allowed to list only some of the kinds.
            let objects = client.list(&client.key(kind, ""), &[]).await.unwrap_or_default();
            let names = objects.iter().map(|it| format!("{prefix}{}", it.metadata().name));
            // A shell would expand the other characters, which a role's name may have.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._/".contains(c);
            for name in names.filter(|it| it.starts_with(partial) && it.chars().all(is_plain)) {
                print_line(&name)?;
            }
        }
        Ok(())
    };
    tokio::time::timeout(TIMEOUT, print).await?
}

/// The words before the one that is being completed.
struct Line<'a> {
    command: &'a Command,
    positionals: Vec<&'a str>,
    flags: Vec<(&'a Arg, &'a str)>,
    /// The last word, if it is a flag that needs a value.
    open_flag: Option<&'a Arg>,
}

impl<'a> Line<'a> {
    fn read(command: &'a Command, words: &'a [String]) -> Self {
        let mut line =
            Self { command, positionals: Vec::new(), flags: Vec::new(), open_flag: None };
        // Bash makes a word of the `=` in `--flag=value`.
        for word in words.iter().filter(|word| *word != "=") {
            let (name, value) = word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
            let is_named = |arg: &&Arg| {
                arg.get_long().is_some_and(|long| name == format!("--{long}"))
                    || arg.get_short().is_some_and(|short| name == format!("-{short}"))
            };
            let flag = line.command.get_arguments().find(is_named);
            if let Some(open) = line.open_flag.take() {
                line.flags.push((open, word));
            } else if let Some(flag) = flag.filter(|flag| flag.get_action().takes_values()) {
                line.flags.extend(value.map(|value| (flag, value)));
                line.open_flag = value.is_none().then_some(flag);
            } else if let Some(inner) = line.command.find_subcommand(word) {
                line.command = inner;
            } else if word == "--" || !word.starts_with('-') {
                line.positionals.push(word);
            }
        }
        line
    }

    fn flag(&self, long: &str) -> Option<String> {
        let found = self.flags.iter().rfind(|(flag, _)| flag.get_long() == Some(long));
        found.map(|(_, value)| (*value).to_owned())
    }

    /// Returns the kinds whose names fit here, each with the text that goes before a name. The
    /// argument's placeholder in the help says what it takes.
    fn sources(&self, partial: &str) -> Vec<(Kind, String)> {
        let mut positionals = self.command.get_positionals().filter(|arg| !arg.is_last_set());
        let repeated = (self.command.get_positionals())
            .find(|arg| !arg.is_last_set() && matches!(arg.get_action(), clap::ArgAction::Append));
        let arg = self.open_flag.or(positionals.nth(self.positionals.len())).or(repeated);
        let placeholder = arg.and_then(|arg| arg.get_value_names()?.first());
        let placeholder = placeholder.map_or("", |name| name.as_str());
        let takes_kind = placeholder.contains("KIND") || placeholder.starts_with("node ");
        let takes_workload = placeholder == "WORKLOAD" || placeholder.contains("KIND/");
        let plain = |kind| (kind, String::new());
        let workloads = WORKLOADS.map(|kind| (kind, format!("{}/", kind.name().to_lowercase())));
        let first = self.positionals.first().and_then(|word| select::kind(word).ok());
        match (placeholder, partial.split_once('/')) {
            _ if partial.starts_with('-') || self.positionals.contains(&"--") => Vec::new(),
            ("NODE", _) => vec![plain(Kind::Node)],
            ("NAMESPACE", _) => vec![plain(Kind::Namespace)],
            ("CLAIM", _) => vec![plain(Kind::PersistentVolumeClaim)],
            (_, Some((word, _))) if takes_kind || takes_workload || placeholder == "POD" => {
                Vec::from_iter(select::kind(word).map(|kind| (kind, format!("{word}/"))))
            }
            ("POD", _) => [plain(Kind::Pod)].into_iter().chain(workloads).collect(),
            _ if takes_kind && first.is_some() => Vec::from_iter(first.map(plain)),
            _ if takes_workload => workloads.into(),
            _ => Vec::new(),
        }
    }
}
