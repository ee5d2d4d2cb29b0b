//! What timings have settled, in one small file for each question. Whatever goes wrong here only
//! means that the timing is done again.

use std::{
    fs,
    io::{self, Read, Write},
    path::PathBuf,
};

/// Starts each file. It is part of the file's name too, so that formats never meet.
const FORMAT: &str = "stillvox tuning, format 1";

pub(super) struct Cache(pub Option<PathBuf>);

impl Cache {
    pub fn of_user() -> Self {
        Self(crate::cache::folder())
    }

    /// A question's file, and all that it holds before the answer.
    fn entry(&self, question: &str) -> Option<(PathBuf, String)> {
        let preamble = format!("{FORMAT}\nversion {}\n{question}\n", env!("CARGO_PKG_VERSION"));
        let hash = crate::cache::hash(preamble.as_bytes());
        Some((self.0.as_ref()?.join(format!("tuning-{hash:016x}.txt")), preamble))
    }

    /// The index of the answer on file, if it is one of `answers`.
    pub fn recall(&self, question: &str, answers: &[&str]) -> Option<usize> {
        let (path, preamble) = self.entry(question).filter(|(path, _)| path.is_file())?;
        let mut text = String::new();
        fs::File::open(path).ok()?.take(1 << 16).read_to_string(&mut text).ok()?;
        let answer = text.strip_prefix(&preamble)?.strip_suffix('\n')?;
        answers.iter().position(|&known| known == answer)
    }

    /// Saves an answer. If another process has already saved one, that one is kept and returned.
    pub fn settle(&self, question: &str, answers: &[&str], own: usize) -> usize {
        let Some((path, preamble)) = self.entry(question) else { return own };
        let write = || -> io::Result<()> {
            let folder = path.parent().unwrap_or(&path);
            fs::create_dir_all(folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(draft, "{preamble}{}", answers[own])?;
            match draft.persist_noclobber(&path) {
                Err(refusal) if self.recall(question, answers).is_none() => {
                    Ok(refusal.file.persist(&path).map(drop)?)
                }
                _ => Ok(()),
            }
        };
        if let Err(cause) = write() {
            log::debug!("cannot write {}: {cause}", path.display());
        }
        self.recall(question, answers).unwrap_or(own)
    }
}
