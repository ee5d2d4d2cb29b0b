//! Reading and writing whole files, in the same way on a disk and on a server.

use std::{
    fmt,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    address::{shown, split},
    server::Server,
};
use crate::{
    error::{Error, Result, ensure, err},
    formats::disk::{self, folder_of},
    volume::Storage,
};

/// Enough to hide a round trip of a tenth of a second, and few enough for a public server.
const REQUESTS_AT_ONCE: usize = 64;

/// Its errors do not name it, and its [`Display`](fmt::Display) has no credentials.
#[derive(Clone)]
pub(crate) enum Location {
    Local(PathBuf),
    /// A server, and a key with no `/` at either end.
    Remote(Arc<dyn Server>, String),
}

#[cfg(feature = "remote")]
use super::client::connect;

#[cfg(not(feature = "remote"))]
fn connect(_: &str, _: &str) -> Result<(Arc<dyn Server>, String)> {
    Err(err!(InvalidArgument, "this build reads only from disks; build stillvox with its `remote` feature"))
}

impl Location {
    /// From a path or an address. It sends no request.
    pub fn of(name: &Path) -> Result<Self> {
        let Some((scheme, rest)) = split(name) else { return Ok(name.into()) };
        let connected = match scheme.as_str() {
            "s3" | "https" | "http" => connect(&scheme, rest),
            _ => Err(err!(InvalidArgument, "an address must start with s3://, https:// or http://")),
        };
        connected.map(|(server, key)| Self::Remote(server, key)).map_err(|error| error.about(shown(name)))
    }

    /// The name from which [`of`](Self::of) gives it back. That may hold credentials.
    pub fn name(&self) -> PathBuf {
        match self {
            Self::Local(path) => path.clone(),
            Self::Remote(server, key) => server.address(key).into(),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(..))
    }

    /// A web server is only read.
    pub fn is_writable(&self) -> bool {
        match self {
            Self::Local(_) => true,
            Self::Remote(server, _) => server.can_list(),
        }
    }

    /// How many reads should be under way at once, if each is mostly a wait.
    pub fn requests_at_once(&self) -> Option<usize> {
        self.is_remote().then_some(REQUESTS_AT_ONCE)
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote(server, key) => {
                let parts = key.split('/').chain(name.split('/')).filter(|part| !["", "."].contains(part));
                Self::Remote(server.clone(), Vec::from_iter(parts).join("/"))
            }
        }
    }

    pub fn parent(&self) -> Option<Self> {
        match self {
            Self::Local(path) => path.parent().map(Self::from),
            Self::Remote(_, key) if key.is_empty() => None,
            Self::Remote(server, key) => {
                Some(Self::Remote(server.clone(), key.rsplit_once('/').map_or("", |(above, _)| above).into()))
            }
        }
    }

    /// The length of the file, or `None` if there is none.
    pub fn size(&self) -> Result<Option<u64>> {
        match self {
            Self::Local(path) => match path.metadata() {
                // A link that leads nowhere stands for data that was not fetched, as in git-annex.
                Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
                Err(cause) => Err(cause.into()),
                Ok(found) if found.is_file() => Ok(Some(found.len())),
                Ok(_) => Err(err!(InvalidData, "{self} is not an ordinary file")),
            },
            Self::Remote(server, key) => server.size(key),
        }
    }

    /// The whole file, or `None` if there is none. One of more than `most` bytes is refused before it is read.
    pub fn read(&self, most: usize) -> Result<Option<Vec<u8>>> {
        if let Self::Remote(server, key) = self {
            return server.get(key, None, most);
        }
        let Some(len) = self.size()? else { return Ok(None) };
        ensure!(len <= most as u64, InvalidData, "it is damaged: {len} bytes are too many");
        self.read_range(0, len as usize).map(Some)
    }

    /// As [`read`](Self::read), for a file that may not be there. Whatever else has its name on a disk counts as none,
    /// and errors name the file.
    pub fn look_for(&self, most: usize) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Local(path) if !path.is_file() => Ok(None),
            _ => self.read(most).map_err(|error| self.failed_to("read", error)),
        }
    }

    /// A part of a file that is known to be there.
    pub fn read_range(&self, start: u64, len: usize) -> Result<Vec<u8>> {
        match self {
            _ if len == 0 => Ok(Vec::new()),
            Self::Local(path) => {
                let mut bytes = vec![0; len];
                File::open(path)?.read_at(start, &mut bytes)?;
                Ok(bytes)
            }
            Self::Remote(server, key) => {
                let found = server.get(key, Some(start..start + len as u64), len)?.filter(|bytes| bytes.len() == len);
                found.ok_or_else(|| err!(Io, "{self} changed while it was being read"))
            }
        }
    }

    /// The file appears whole, in place of any other. On a disk it lies in the folder `unfinished` until then, and its
    /// name is not flushed.
    pub fn put(&self, bytes: Vec<u8>, unfinished: &Path) -> Result<()> {
        match self {
            Self::Local(path) => {
                fs::create_dir_all(folder_of(path))?;
                Ok(disk::put(unfinished, path, |file| file.write_all(&bytes))?)
            }
            Self::Remote(server, key) => server.put(key, bytes, true),
        }
    }

    /// As [`put`](Self::put), through its own folder and with its name flushed.
    pub fn replace(&self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local(path) => {
                disk::put(folder_of(path), path, |file| file.write_all(&bytes))?;
                disk::flush_names(folder_of(path));
                Ok(())
            }
            Self::Remote(server, key) => server.put(key, bytes, true),
        }
    }

    /// Of several processes that do this at once, the first one's file stays.
    pub fn put_if_absent(&self, bytes: Vec<u8>) -> Result<()> {
        match self {
            Self::Local(path) => {
                match disk::draft(folder_of(path), |file| file.write_all(&bytes))?.persist_noclobber(path) {
                    Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error.into()),
                    _ => Ok(()),
                }
            }
            Self::Remote(server, key) => server.put(key, bytes, false),
        }
    }

    /// Removes a file, if it is there.
    pub fn delete(&self) -> Result<()> {
        match self {
            Self::Local(path) => match fs::remove_file(path) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause.into()),
                _ => Ok(()),
            },
            Self::Remote(server, key) => server.delete(key),
        }
    }

    /// Removes every object under this key on a server, but for the one with this name.
    pub fn delete_all_but(&self, spared: &str) -> Result<()> {
        match (self, self.join(spared)) {
            (Self::Remote(server, key), Self::Remote(_, spared)) => server.delete_under(key, &spared),
            _ => Err(err!(InvalidArgument, "{self} is not on a server")),
        }
    }

    /// What the folder holds, in order. `None` if its server cannot say.
    pub fn names(&self) -> Result<Option<Vec<String>>> {
        let mut names = match self {
            Self::Local(path) => {
                let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                disk::entries(path)?.iter().map(name).collect()
            }
            Self::Remote(server, key) if server.can_list() => server.names(key)?,
            Self::Remote(..) => return Ok(None),
        };
        names.sort();
        Ok(Some(names))
    }

    /// Words an error as `cannot <verb> <this>: <error>`.
    pub fn failed_to(&self, verb: &str, error: Error) -> Error {
        error.about(format_args!("cannot {verb} {self}"))
    }
}

/// Whether they are the same path or key. Only locations within one store can be compared.
impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Local(own), Self::Local(other)) => own == other,
            (Self::Remote(_, own), Self::Remote(_, other)) => own == other,
            _ => false,
        }
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self::Local(path.into())
    }
}

impl From<PathBuf> for Location {
    fn from(path: PathBuf) -> Self {
        Self::Local(path)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.name()))
    }
}
