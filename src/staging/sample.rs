//! What a producer hands over: one sample, or the arrays of a whole batch.

use std::{borrow::Cow, fmt, sync::Arc};

use ndarray::{Array, ArrayView, ArrayViewD, Dimension};

use crate::{
    DType, Element,
    error::{Result, ensure, err},
};

/// Samples of any one type, owned or borrowed, with no copy made of either.
trait Bytes: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Element> Bytes for Cow<'_, [T]> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// One field's data. Its clones share the samples.
#[derive(Clone)]
pub(super) struct Value<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    samples: Arc<dyn Bytes + 'a>,
    /// Where each sample's list starts, and where the last ends, if this is a whole batch's.
    pub offsets: Option<&'a [usize]>,
    pub values: Option<Cow<'a, [f32]>>,
    pub text: Option<Vec<String>>,
}

impl<'a> Value<'a> {
    fn new<T: Element>(shape: &[usize], samples: Cow<'a, [T]>) -> Self {
        Self {
            dtype: T::DTYPE,
            shape: shape.into(),
            samples: Arc::new(samples),
            offsets: None,
            values: None,
            text: None,
        }
    }

    fn of_view<T: Element, D: Dimension>(view: ArrayView<'a, T, D>) -> Self {
        Self::new(view.shape(), view.to_slice().map_or_else(|| view.iter().copied().collect(), Cow::Borrowed))
    }

    fn of_text(text: Vec<String>) -> Self {
        Self { text: Some(text), ..Self::new::<u8>(&[], Cow::Borrowed(&[])) }
    }

    pub fn bytes(&self) -> &[u8] {
        self.samples.bytes()
    }
}

/// Named values. A later one replaces an earlier one of the same name.
#[derive(Clone, Default)]
pub(super) struct Values<'a>(pub Vec<(Cow<'a, str>, Value<'a>)>);

impl<'a> Values<'a> {
    fn with(mut self, name: Cow<'a, str>, value: Value<'a>) -> Self {
        self.0.retain(|(earlier, _)| *earlier != name);
        self.0.push((name, value));
        self
    }

    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }
}

impl fmt::Debug for Values<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, value)| (name, (value.dtype, &value.shape)))).finish()
    }
}

/// One sample of a [`Dataset`](super::Dataset): a value for each [`Field`](super::Field).
///
/// Its clones share its arrays, which are never changed. To set a name again replaces its value in that sample alone.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sample(pub(super) Values<'static>);

/// Spare capacity would be memory that the cache does not count.
fn owned<T: Element>(mut samples: Vec<T>) -> Cow<'static, [T]> {
    samples.shrink_to_fit();
    Cow::Owned(samples)
}

impl Sample {
    /// A sample with no values.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value of a dense or ragged field, in any layout.
    pub fn array<T: Element, D: Dimension>(self, name: impl Into<Cow<'static, str>>, array: Array<T, D>) -> Self {
        let (shape, len) = (array.shape().to_vec(), array.len());
        let samples = if array.is_standard_layout() {
            let (mut samples, start) = array.into_raw_vec_and_offset();
            samples.drain(..start.unwrap_or(0));
            samples.truncate(len);
            samples
        } else {
            array.iter().copied().collect()
        };
        Self(self.0.with(name.into(), Value::new(&shape, owned(samples))))
    }

    /// The value of a dense field of empty shape.
    pub fn scalar<T: Element>(self, name: impl Into<Cow<'static, str>>, value: T) -> Self {
        Self(self.0.with(name.into(), Value::new(&[], owned(vec![value]))))
    }

    /// The value of a sparse field: indices of any integer type, and values if they are not all 1.
    pub fn sparse<T: Element>(
        self,
        name: impl Into<Cow<'static, str>>,
        indices: Vec<T>,
        values: Option<Vec<f32>>,
    ) -> Self {
        let value = Value { values: values.map(owned), ..Value::new(&[indices.len()], owned(indices)) };
        Self(self.0.with(name.into(), value))
    }

    /// The value of a text field.
    pub fn text(self, name: impl Into<Cow<'static, str>>, text: impl Into<String>) -> Self {
        Self(self.0.with(name.into(), Value::of_text(vec![text.into()])))
    }

    /// An array of the sample, or a sparse field's indices, for a [transform](super::LoaderBuilder::transform) to read.
    ///
    /// # Errors
    ///
    /// If it has no array of that name and type.
    pub fn view<T: Element>(&self, name: &str) -> Result<ArrayViewD<'_, T>> {
        let value = self.0.get(name).filter(|value| value.text.is_none());
        let value =
            value.ok_or_else(|| err!(InvalidArgument, "the sample has no array `{name}`; it has {:?}", self.0))?;
        ensure!(value.dtype == T::DTYPE, InvalidArgument, "`{name}` is {}, not {}", value.dtype, T::DTYPE);
        let samples = if value.bytes().is_empty() { &[] } else { bytemuck::cast_slice(value.bytes()) };
        ArrayView::from_shape(&value.shape[..], samples).map_err(|cause| err!(InvalidArgument, "{cause}"))
    }

    /// The sample without this value, if it has one.
    pub fn without(mut self, name: &str) -> Self {
        self.0.0.retain(|(own, _)| own != name);
        self
    }

    /// Whether the two have the same values, bit for bit, in any order.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        let bits =
            |value: &Value<'_>| value.values.as_deref().map(|values| bytemuck::cast_slice::<_, u32>(values).to_vec());
        let is_same = |a: &Value<'_>, b: &Value<'_>| {
            (a.dtype, &a.shape, a.bytes(), &a.text, bits(a)) == (b.dtype, &b.shape, b.bytes(), &b.text, bits(b))
        };
        self.0.0.len() == other.0.0.len()
            && self.0.0.iter().all(|(name, own)| other.0.get(name).is_some_and(|theirs| is_same(own, theirs)))
    }

    /// What it takes in memory, the allocator's own overhead included.
    pub(super) fn footprint(&self) -> u64 {
        const OVERHEAD: usize = 128;
        let one = |(name, value): &(Cow<'_, str>, Value<'_>)| {
            let text: usize = value.text.iter().flatten().map(String::capacity).sum();
            OVERHEAD
                + name.len()
                + value.bytes().len()
                + text
                + 4 * value.values.as_ref().map_or(0, |values| values.len())
        };
        (OVERHEAD
            + self.0.0.capacity() * size_of::<(Cow<'_, str>, Value<'_>)>()
            + self.0.0.iter().map(one).sum::<usize>()) as u64
    }
}

/// A whole batch, borrowed, for a [`Stager`](super::Stager). Nothing points into it once the call
/// that takes it has returned. Views may have any layout, and C order saves a copy.
#[derive(Debug)]
#[must_use]
pub struct Arrays<'a> {
    pub(super) len: usize,
    pub(super) values: Values<'a>,
}

impl<'a> Arrays<'a> {
    /// A batch of `len` samples, with no arrays yet.
    pub fn new(len: usize) -> Self {
        Self { len, values: Values::default() }
    }

    fn with(self, name: &'a str, value: Value<'a>) -> Self {
        Self { values: self.values.with(name.into(), value), ..self }
    }

    /// A dense field, with the samples along its first axis.
    pub fn dense<T: Element, D: Dimension>(self, name: &'a str, array: ArrayView<'a, T, D>) -> Self {
        self.with(name, Value::of_view(array))
    }

    /// A ragged field: the rows of all samples, of which sample `i` has `offsets[i]..offsets[i + 1]`.
    pub fn ragged<T: Element, D: Dimension>(
        self,
        name: &'a str,
        rows: ArrayView<'a, T, D>,
        offsets: &'a [usize],
    ) -> Self {
        self.with(name, Value { offsets: Some(offsets), ..Value::of_view(rows) })
    }

    /// A sparse field: the indices of all samples, divided as for [`ragged`](Self::ragged), and
    /// their values if they are not all 1.
    pub fn sparse<T: Element>(
        self,
        name: &'a str,
        indices: &'a [T],
        offsets: &'a [usize],
        values: Option<&'a [f32]>,
    ) -> Self {
        let indices = Value::new(&[indices.len()], Cow::Borrowed(indices));
        self.with(name, Value { offsets: Some(offsets), values: values.map(Cow::Borrowed), ..indices })
    }

    /// A text field, with a string for each sample.
    pub fn text(self, name: &'a str, strings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(name, Value::of_text(strings.into_iter().map(Into::into).collect()))
    }
}
