//! What a consumer gets.

use std::{fmt, marker::PhantomData};

use crate::{
    DeviceArray,
    error::{Result, err},
};

/// A batch on the device. It owns its bytes, and gives them back to the pool when it is dropped.
///
/// It stays on the thread that received it, though others may borrow it. That is how a thread that
/// holds every slot and asks for more can get an error where it would otherwise hang. To produce on
/// one thread and consume on another, move the [`Batches`](super::Batches) or the [`Producer`](super::Producer).
pub struct Batch {
    pub(crate) contents: Contents,
    /// `Sync` and not `Send`.
    stays: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

/// Only the bindings can reach it from outside the crate.
#[doc(hidden)]
pub struct Contents {
    pub arrays: Vec<(String, DeviceArray)>,
    pub text: Vec<(String, Vec<String>)>,
    pub indices: Vec<usize>,
}

impl Batch {
    pub(super) fn new(contents: Contents) -> Self {
        Self { contents, stays: PhantomData }
    }

    /// Where each sample is in its dataset. A stager numbers the samples that it is given from 0.
    pub fn indices(&self) -> &[usize] {
        &self.contents.indices
    }

    /// One of the arrays that [`Field`](super::Field) lists, such as `points` or `points.offsets`.
    ///
    /// # Errors
    ///
    /// If there is none of that name.
    pub fn array(&self, name: &str) -> Result<&DeviceArray> {
        find(&self.contents.arrays, name, "array")
    }

    /// Every array, with its name.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &DeviceArray)> {
        self.contents.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// The strings of a text field, one for each sample.
    ///
    /// # Errors
    ///
    /// If there is none of that name.
    pub fn text(&self, name: &str) -> Result<&[String]> {
        find(&self.contents.text, name, "text").map(Vec::as_slice)
    }
}

fn find<'a, T>(named: &'a [(String, T)], name: &str, what: &str) -> Result<&'a T> {
    let names = || named.iter().map(|(name, _)| name).collect::<Vec<_>>();
    let found = named.iter().find(|(own, _)| own == name).map(|(_, value)| value);
    found.ok_or_else(|| err!(InvalidArgument, "the batch has no {what} `{name}`; it has {:?}", names()))
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("samples", &self.indices().len()).field("arrays", &self.contents.arrays).finish()
    }
}
