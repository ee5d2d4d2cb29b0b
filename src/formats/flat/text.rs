//! Headers that are lines of text, and the data files that they name.

use std::{
    collections::HashMap,
    fmt::Display,
    fs::{self, File},
    io::{BufRead, BufReader, Read, Take},
    path::{Path, PathBuf},
    str::FromStr,
};

use super::binary::as_text;
use crate::error::{Error, Result, ensure, err};

const MAX_HEADER_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 1 << 20;

pub(super) struct Lines(Take<BufReader<File>>);

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(BufReader::new(File::open(path)?).take(MAX_HEADER_BYTES)))
    }

    /// Trimmed. What is not UTF-8 is taken as Latin-1.
    pub fn next(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        let count = self.0.read_until(b'\n', &mut line)?;
        ensure!(self.0.limit() > 0, InvalidData, "its header is damaged: it has no end");
        let line = String::from_utf8(line).unwrap_or_else(|not| as_text(not.as_bytes()));
        Ok((count > 0).then(|| line.trim_start_matches('\u{feff}').trim().into()))
    }

    /// Where the next line starts.
    pub fn position(&self) -> u64 {
        MAX_HEADER_BYTES - self.0.limit()
    }

    /// The files of a field that is one name, `LIST` with a name on each line after it, or a pattern
    /// such as `slice%03d.raw 1 50 1`. They lie beside the header at `path`.
    pub fn data_files(&mut self, path: &Path, field: &str) -> Result<Vec<PathBuf>> {
        let mut names = Vec::new();
        if field.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("list")) {
            while let Some(line) = self.next()? {
                names.extend(Some(line).filter(|line| !line.is_empty()));
            }
        } else if let Some(numbered) = numbered(field) {
            return numbered.take(MAX_FILES).map(|name| find_beside(path, &name)).collect();
        } else {
            names.push(field.into());
        }
        names.iter().map(|name| find_beside(path, name)).collect()
    }
}

fn numbered(field: &str) -> Option<impl Iterator<Item = String>> {
    let (before, rest) = field.split_once('%')?;
    let (width, rest) = rest.split_once(['d', 'i', 'u'])?;
    let (after, numbers) = rest.split_once(char::is_whitespace)?;
    let numbers: Vec<i32> = numbers.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let (first, last, step) = (*numbers.first()?, *numbers.get(1)?, numbers.get(2).copied().unwrap_or(1));
    let zeros = width.starts_with(['0', '.']);
    let width = if width.is_empty() { 0 } else { width.trim_start_matches('.').parse::<u8>().ok()?.into() };
    let steps = (i64::from(last) - i64::from(first)).checked_div(step.into())?;
    Some((0..=steps).map(move |index| i64::from(first) + index * i64::from(step)).map(move |number| match zeros {
        true => format!("{before}{number:0width$}{after}"),
        false => format!("{before}{number:width$}{after}"),
    }))
}

/// The file that the header at `path` calls `name`. Files get moved and copied between systems, so
/// failing that it is one beside the header with the same last part, in any letter case.
pub(crate) fn find_beside(path: &Path, name: &str) -> Result<PathBuf> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let name = name.trim_matches('"');
    let last = name.rsplit(['/', '\\']).next().unwrap_or(name);
    let mut likely = [name, &name.replace('\\', "/"), last].map(|name| folder.join(name)).into_iter();
    let in_any_case = || {
        let mut names = fs::read_dir(folder.join(".")).ok()?.flatten().map(|entry| entry.file_name());
        let found = names.find(|name| name.to_string_lossy().to_lowercase() == last.to_lowercase())?;
        Some(folder.join(found)).filter(|path| path.is_file())
    };
    let found = likely.find(|path| path.is_file()).or_else(in_any_case);
    found.ok_or_else(|| {
        err!(InvalidData, "it needs the file {name:.200}, which is not beside it; keep the two together")
    })
}

/// Keys match in any letter case, and with or without their spaces.
#[derive(Default)]
pub(super) struct Fields(HashMap<String, String>);

pub(super) fn plain(key: &str) -> String {
    key.to_lowercase().split_whitespace().collect()
}

pub(super) fn invalid(key: &str, value: &str) -> Error {
    err!(InvalidData, "its header is damaged: `{value:.60}` is not valid for `{key}`")
}

impl Fields {
    pub fn insert(&mut self, key: &str, value: &str) {
        self.0.insert(plain(key), value.trim().into());
    }

    /// `keys` are synonyms, with `|` between them.
    pub fn get(&self, keys: &str) -> Option<&str> {
        keys.split('|').find_map(|key| self.0.get(&plain(key))).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn need(&self, key: &str) -> Result<&str> {
        self.get(key).ok_or_else(|| match self.0.iter().any(|field| field.1.contains('\r')) {
            true => err!(InvalidData, "the lines of its header end in CR alone; save it with LF or CRLF"),
            false => err!(InvalidData, "its header is damaged: it has no `{key}`"),
        })
    }

    /// Exactly `count` numbers, or none.
    pub fn numbers<T: FromStr>(&self, keys: &str, count: usize) -> Result<Option<Vec<T>>> {
        let Some(value) = self.get(keys) else { return Ok(None) };
        let numbers = value.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<T>>>();
        let key = keys.split('|').find(|key| self.get(key).is_some()).unwrap_or(keys);
        numbers.filter(|numbers| numbers.len() == count).map(Some).ok_or_else(|| invalid(key, value))
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.numbers(key, 1)?.and_then(|mut numbers| numbers.pop()))
    }

    /// The length of each axis, fastest first.
    pub fn sides(&self, rank_key: &str, key: &str) -> Result<Vec<usize>> {
        let (rank, sides) = (self.need(rank_key)?, self.need(key)?);
        let count = rank.parse().ok().filter(|rank| (1..=16).contains(rank)).ok_or_else(|| invalid(rank_key, rank))?;
        self.numbers(key, count)?.ok_or_else(|| invalid(key, sides))
    }
}

pub(super) fn join<T: Display>(items: impl IntoIterator<Item = T>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}
