//! What is asked of a server that holds objects.

use std::{fmt, ops::Range};

use crate::error::{Error, Result};

/// One line of a listing.
pub(crate) struct Listed {
    pub key: String,
    pub bytes: u64,
    /// It changes whenever the content does.
    pub version: String,
}

/// A bucket, or a web server. Each method waits for its answer, and many threads may call at once.
///
/// `None` for an object means that the server said that there is no such object. Any other failure is an error.
pub(crate) trait Server: Send + Sync {
    /// The address of a key, with whatever credentials the first address had.
    fn address(&self, key: &str) -> String;

    /// A whole object, or a range of it. One of more than `most` bytes is refused before it is read.
    fn get(&self, key: &str, range: Option<Range<u64>>, most: usize) -> Result<Option<Vec<u8>>>;

    fn size(&self, key: &str) -> Result<Option<u64>>;

    /// The object appears whole. Unless `replaces` is set, one that exists is left as it is, and that is no error.
    fn put(&self, key: &str, bytes: Vec<u8>, replaces: bool) -> Result<()>;

    fn delete(&self, key: &str) -> Result<()>;

    /// Whether the next three work. A web server has no way to list.
    fn can_list(&self) -> bool;

    /// The names of the objects and the folders directly under a key.
    fn names(&self, key: &str) -> Result<Vec<String>>;

    /// Visits all objects under a key.
    fn list(&self, key: &str, visit: &mut dyn FnMut(Listed)) -> Result<()>;

    /// Deletes all objects under a key, but for `spared`.
    fn delete_under(&self, key: &str, spared: &str) -> Result<()>;
}

/// The cause of an error in which a server understood a request and would not serve it.
#[derive(Debug)]
#[cfg_attr(not(feature = "remote"), allow(dead_code, reason = "only a client makes one"))]
pub(super) struct Refusal {
    pub status: u16,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server refused the request with the status {}", self.status)
    }
}

impl std::error::Error for Refusal {}

/// Whether a server refused. Some answer so for anything that is not there, or that lies outside what they share.
pub(crate) fn is_refusal(error: &Error) -> bool {
    refusal(error).is_some()
}

/// Whether a server answered 403, as S3 does for an absent object to someone who may not list the bucket.
pub(crate) fn may_be_absent(error: &Error) -> bool {
    refusal(error).is_some_and(|refusal| refusal.status == 403)
}

fn refusal(error: &Error) -> Option<&Refusal> {
    std::error::Error::source(error)?.downcast_ref()
}
