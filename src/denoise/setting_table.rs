//! The machinery behind the table in [`problem_settings`](super::problem_settings): how a row becomes a
//! field, a builder method and a flag, and how each type of value reads and prints.
#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the front ends set values from text"))]

use super::method::{Method, Model, Nan, Noise, Norm};
use crate::error::{Result, err};

/// What a setting takes, for front ends that have types of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// Any real number.
    Number,
    /// A whole number from zero up.
    Count,
    /// Numbers, which are written with commas between them.
    Numbers,
    /// A name, such as that of a method.
    Word,
    /// True if it is given at all.
    Present,
    /// True or false, each by a word.
    Switch {
        /// How true is written.
        on: &'static str,
    },
}

/// One row of the table of `P`.
pub(crate) struct Setting<P> {
    /// The name of its builder method, and of its keyword in Python.
    pub name: &'static str,
    /// Without the dashes. Checkpoints and parts name the setting by it too.
    pub flag: &'static str,
    /// What `--help` shows after the flag, and what it says of it.
    pub value_name: &'static str,
    pub help: &'static str,
    /// How the default is written, if a user can write it.
    pub default_text: Option<&'static str>,
    pub kind: ValueKind,
    /// `None` if it is not set.
    pub print: fn(&P) -> Option<String>,
    /// Given `None`, it restores the default.
    pub read: fn(&mut P, Option<&str>) -> Result<()>,
}

impl<P> Setting<P> {
    /// The value as text that tells it from every other. Checkpoints hold this, so it is part of their format.
    pub fn text(&self, settings: &P) -> String {
        (self.print)(settings).unwrap_or_else(|| self.default_text.unwrap_or("none").into())
    }

    pub fn set(&self, settings: &mut P, text: &str) -> Result<()> {
        let is_default = self.default_text.is_some_and(|default| text.trim().eq_ignore_ascii_case(default));
        (self.read)(settings, (!is_default).then_some(text)).map_err(|error| {
            match (self.kind, self.default_text) {
                (ValueKind::Number | ValueKind::Numbers, Some(default)) => error.then(format!(", or {default}")),
                _ => error,
            }
            .in_setting(self.name)
        })
    }
}

/// A type that a setting can have.
pub(super) trait Value: Sized {
    const KIND: ValueKind;

    fn parse(text: &str) -> Result<Self>;

    fn print(&self) -> Option<String>;
}

impl Value for f64 {
    const KIND: ValueKind = ValueKind::Number;

    fn parse(text: &str) -> Result<Self> {
        text.trim().parse().map_err(|_| err!(InvalidArgument, "`{text}` will not do; give a number"))
    }

    fn print(&self) -> Option<String> {
        Some(format!("{self:?}"))
    }
}

impl Value for usize {
    const KIND: ValueKind = ValueKind::Count;

    fn parse(text: &str) -> Result<Self> {
        text.trim().parse().map_err(|_| err!(InvalidArgument, "`{text}` will not do; give a positive whole number"))
    }

    fn print(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl Value for bool {
    const KIND: ValueKind = ValueKind::Present;

    fn parse(text: &str) -> Result<Self> {
        text.to_lowercase().parse().map_err(|_| err!(InvalidArgument, "`{text}` will not do; give true or false"))
    }

    fn print(&self) -> Option<String> {
        self.then(|| self.to_string())
    }
}

impl Value for Vec<f64> {
    const KIND: ValueKind = ValueKind::Numbers;

    fn parse(text: &str) -> Result<Self> {
        text.split(',').map(f64::parse).collect()
    }

    fn print(&self) -> Option<String> {
        Some(self.iter().filter_map(f64::print).collect::<Vec<_>>().join(","))
    }
}

impl<T: Value> Value for Option<T> {
    const KIND: ValueKind = T::KIND;

    fn parse(text: &str) -> Result<Self> {
        T::parse(text).map(Some)
    }

    fn print(&self) -> Option<String> {
        self.as_ref()?.print()
    }
}

impl Value for String {
    const KIND: ValueKind = ValueKind::Word;

    fn parse(text: &str) -> Result<Self> {
        Ok(text.into())
    }

    fn print(&self) -> Option<String> {
        Some(self.clone())
    }
}

/// Makes a [`Value`] of each of these enums, whose variants have names.
macro_rules! words {
    ($($type:ty: $kind:expr),+) => {$(
        impl Value for $type {
            const KIND: ValueKind = $kind;

            fn parse(text: &str) -> Result<Self> {
                text.parse()
            }

            fn print(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}

words!(Method: ValueKind::Word, Model: ValueKind::Word, Noise: ValueKind::Word, Norm: ValueKind::Word, Nan: ValueKind::Switch { on: "keep" });

/// Makes three things from the rows: the struct `ProblemSettings`, the list `SETTINGS`, and the macro
/// `builder_methods`. A row's doc comment goes on its builder method.
macro_rules! setting_table {
    ($(
        $(#[$doc:meta])*
        $name:ident: $type:ty = $default:expr,
        builder: |$argument:ident: $argument_type:ty| $value:expr,
        flag: $flag:literal $value_name:literal $(default $default_text:literal)?,
        help: $help:literal;
    )+) => {
        /// Every setting that changes the result.
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct ProblemSettings {
            $(pub $name: $type,)+
        }

        impl Default for ProblemSettings {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        /// In the order in which `--help` lists them.
        #[cfg(feature = "files")]
        pub(crate) const SETTINGS: &[$crate::denoise::setting_table::Setting<ProblemSettings>] = {
            use $crate::denoise::setting_table::{Setting, Value};
            &[$(Setting {
                name: stringify!($name),
                flag: $flag,
                value_name: $value_name,
                help: $help,
                default_text: [$($default_text)?].as_slice().first().copied(),
                kind: <$type>::KIND,
                print: |settings| settings.$name.print(),
                read: |settings, text| {
                    settings.$name = text.map(<$type as Value>::parse).transpose()?.unwrap_or($default);
                    Ok(())
                },
            },)+]
        };

        macro_rules! builder_methods {
            () => {$(
                $(#[$doc])*
                pub fn $name(mut self, $argument: $argument_type) -> Self {
                    self.problem.$name = $value;
                    self
                }
            )+};
        }
        pub(super) use builder_methods;
    };
}

pub(super) use setting_table;
