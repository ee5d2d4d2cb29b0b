//! A flag for each row of the table of problem settings.

use clap::{Arg, ArgAction, ArgMatches, Command, builder::PossibleValuesParser};

use crate::denoise::{ProblemSettings, SETTINGS, Setting, ValueKind};

pub(super) struct TableFlags(pub ProblemSettings);

fn flag(setting: &'static Setting<ProblemSettings>) -> Arg {
    let check = |text: &str| setting.set(&mut ProblemSettings::default(), text).map(|()| text.to_owned());
    let flag = Arg::new(setting.name)
        .long(setting.flag)
        .value_name(setting.value_name)
        .help(setting.help)
        .default_value(setting.default_text)
        .value_parser(check);
    match setting.kind {
        ValueKind::Number => flag.allow_hyphen_values(true),
        // A second `--weight` has always been refused, so it must not become the weight of a second channel.
        ValueKind::Numbers if setting.default_text.is_some() => flag.allow_hyphen_values(true),
        ValueKind::Numbers => flag.allow_hyphen_values(true).value_delimiter(',').action(ArgAction::Append),
        ValueKind::Count => flag.allow_negative_numbers(true),
        ValueKind::Word => flag,
        ValueKind::Present => flag.num_args(0).value_name(None).default_missing_value("true"),
        ValueKind::Switch { on } => {
            let words = PossibleValuesParser::new(setting.default_text.into_iter().chain([on]));
            flag.value_parser(words).ignore_case(true).hide_possible_values(true)
        }
    }
}

impl clap::Args for TableFlags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for TableFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self(ProblemSettings::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for setting in SETTINGS {
            if let Some(values) = matches.get_many::<String>(setting.name) {
                let text = values.cloned().collect::<Vec<_>>().join(",");
                setting
                    .set(&mut self.0, &text)
                    .map_err(|error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, error))?;
            }
        }
        Ok(())
    }
}
