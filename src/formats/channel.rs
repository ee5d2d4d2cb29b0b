//! How a channel is named and shown.

/// What a file says of one channel, beside its samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Channel {
    pub name: Option<String>,
    /// Red, green and blue of its brightest value.
    pub colour: Option<[u8; 3]>,
    /// The values that are shown darkest and brightest, as they are read: with any slope and intercept applied.
    pub range: Option<[f64; 2]>,
}
