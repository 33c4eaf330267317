//! Usage: `drupe-manuals DIR`. Each program gets `DIR/PROGRAM`, laid out as `/usr/share` is.
//!
//! It is a program of its own, so that the agent need not carry the generators.

use std::fs::{create_dir_all, write};
use std::io;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

fn main() -> io::Result<()> {
    let dir = std::env::args_os().nth(1).ok_or(io::Error::other("usage: drupe-manuals DIR"))?;
    for mut command in [drupe::Cli::command(), drupelet::cli::Cli::command()] {
        let name = command.get_name().to_owned();
        let folder = |path: &str| {
            let folder = PathBuf::from(&dir).join(&name).join(path);
            create_dir_all(&folder).map(|()| folder)
        };
        clap_mangen::generate_to(command.clone(), folder("man/man1")?)?;
        let places = [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ];
        for (shell, path, file) in places {
            let mut script = Vec::new();
            match &*name {
                "drupe" => script = drupe::completion_script(shell, &mut command),
                _ => clap_complete::generate(shell, &mut command, &name, &mut script),
            }
            write(folder(path)?.join(file), script)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_commands() -> Vec<clap::Command> {
        let mut commands = vec![drupe::Cli::command(), drupelet::cli::Cli::command()];
        // Most arguments do not exist until their command is built.
        commands.iter_mut().for_each(clap::Command::build);
        let mut all = Vec::new();
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().cloned());
            all.push(command);
        }
        all
    }

    #[test]
    fn every_command_and_argument_says_what_it_is_for() {
        for command in all_commands() {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments() {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(help.starts_with(char::is_alphabetic), "{command}: {}", argument.get_id());
            }
        }
    }

    #[test]
    fn the_flag_output_always_takes_a_format() {
        for command in all_commands() {
            for argument in command.get_arguments().filter(|it| it.get_long() == Some("output")) {
                assert_eq!(argument.get_short(), Some('o'), "{command}");
                assert_eq!(argument.get_value_names().unwrap(), ["FORMAT"], "{command}");
            }
        }
    }
}
