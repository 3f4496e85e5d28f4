//! Switches as Go programs read them.

use clap::{ArgAction, Command, builder::BoolishValueParser};

/// Lets each switch of a command and its subcommands be given a value, though only with `=`.
pub fn with_values(command: Command) -> Command {
    command.mut_subcommands(with_values).mut_args(|arg| match arg.get_action() {
        ArgAction::SetTrue => {
            let unless_given = if arg.get_default_values().is_empty() { "false" } else { "true" };
            let arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
            let arg = arg.default_value(unless_given).default_missing_value("true");
            arg.value_parser(BoolishValueParser::new()).hide_possible_values(true)
        }
        _ => arg,
    })
}
