//! What a batch consists of.

use crate::{
    DType,
    error::{Result, ensure},
    kernel::Encoding,
    volume::checked_len,
};

/// The named fields of a batch.
///
/// ```
/// use stillvox::{DType, staging::{Field, Schema}};
///
/// let schema = Schema::new()
///     .field("image", Field::dense(DType::U8, &[3, 64, 64]).normalize(0, &[124.0, 116.0, 104.0], &[58.0; 3]))
///     .field("points", Field::ragged(DType::F32, &[3]).optional())
///     .field("features", Field::sparse(41_024).padded(32))
///     .field("file", Field::text());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Schema {
    pub(super) fields: Vec<(String, Field)>,
}

impl Schema {
    /// A schema with no fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field. Its name may not hold a dot, which marks the arrays that go with a field.
    pub fn field(mut self, name: &str, field: Field) -> Self {
        self.fields.push((name.into(), field));
        self
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.fields.is_empty(), InvalidArgument, "the schema has no fields");
        for (index, (name, field)) in self.fields.iter().enumerate() {
            let fresh = self.fields[..index].iter().all(|(earlier, _)| earlier != name);
            ensure!(
                fresh && !name.contains('.'),
                InvalidArgument,
                "`{name}` cannot name a field: each needs its own name, with no dot"
            );
            field.check().map_err(|error| error.about(format_args!("field `{name}`")))?;
        }
        Ok(())
    }

    /// Whether batches of one length can differ in size.
    pub(super) fn varies(&self) -> bool {
        self.fields.iter().any(|(_, field)| matches!(field.kind, Kind::Ragged | Kind::Sparse))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Dense,
    Ragged,
    Sparse,
    Text,
}

/// How lists of different lengths arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Joined,
    /// `None` for the longest in the batch.
    Padded(Option<usize>),
    Scattered,
}

#[derive(Clone, Debug)]
pub(super) struct Normalization {
    /// `None` for one mean and deviation for all.
    pub axis: Option<usize>,
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
}

/// One field of a [`Schema`]: what each sample gives, and the arrays that a batch of `B` has for it.
///
/// | Field `x` | A sample gives | A batch has |
/// |---|---|---|
/// | [`dense`](Self::dense) | `shape` | `x`: `[B, shape..]` |
/// | [`ragged`](Self::ragged) | `[n, row..]` | `x`: `[N, row..]`; `x.offsets`: `[B + 1]` i32; `x.batch`: `[N]` i32 |
/// | ragged, [`padded`](Self::padded) to `L` | | `x`: `[B, L, row..]`, zeros behind; `x.mask`: `[B, L]` u8 |
/// | [`sparse`](Self::sparse) | `n` indices | `x`: `[N]` i32; `x.offsets`; `x.batch` |
/// | sparse, [`padded`](Self::padded) to `L` | | `x`: `[B, L]` i32, −1 behind |
/// | sparse, [`with_values`](Self::with_values) | and `n` values | also `x.values`: f32, shaped as `x`, zeros behind |
/// | sparse, [`scattered`](Self::scattered) | | only `x`: `[B, dimension]` f32 |
/// | [`text`](Self::text) | a string | [`Batch::text`](super::Batch::text), on the host |
/// | any but text, [`optional`](Self::optional) | that, or nothing | also `x.present`: `[B]` u8 |
#[derive(Clone, Debug)]
#[must_use]
pub struct Field {
    pub(super) kind: Kind,
    /// Of the samples; for a sparse field, of the indices that a batch has.
    pub(super) dtype: DType,
    /// Of a dense sample or a ragged row; for a sparse field, its dimension.
    pub(super) shape: Vec<usize>,
    pub(super) form: Form,
    pub(super) optional: bool,
    pub(super) with_values: bool,
    pub(super) normalization: Option<Normalization>,
    /// The first method called that does not suit the kind.
    misuse: Option<&'static str>,
}

impl Field {
    fn new(kind: Kind, dtype: DType, shape: &[usize]) -> Self {
        let shape = shape.into();
        Self {
            kind,
            dtype,
            shape,
            form: Form::Joined,
            optional: false,
            with_values: false,
            normalization: None,
            misuse: None,
        }
    }

    fn only_for(mut self, kinds: &[Kind], method: &'static str) -> Self {
        self.misuse = self.misuse.or((!kinds.contains(&self.kind)).then_some(method));
        self
    }

    /// An array of one shape in every sample. An empty shape is a single number.
    pub fn dense(dtype: DType, shape: &[usize]) -> Self {
        Self::new(Kind::Dense, dtype, shape)
    }

    /// Any number of rows of one shape, as in a point cloud.
    pub fn ragged(dtype: DType, row: &[usize]) -> Self {
        Self::new(Kind::Ragged, dtype, row)
    }

    /// A list of indices below `dimension`. They travel in two bytes each if it is at most 65,536.
    pub fn sparse(dimension: usize) -> Self {
        Self::new(Kind::Sparse, DType::I32, &[dimension])
    }

    /// A string, such as a file's name, which stays on the host.
    pub fn text() -> Self {
        Self::new(Kind::Text, DType::U8, &[])
    }

    /// Lets a sample leave the field out, which counts as zeros (before any normalising), no rows
    /// or an empty string.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Converts a dense or ragged field of u8, i8, u16, i16 or f16 to f32, on the device.
    pub fn to_f32(self) -> Self {
        let unchanged = Normalization { axis: None, mean: vec![0.0], deviation: vec![1.0] };
        let normalization = self.normalization.or(Some(unchanged));
        Self { normalization, ..self }.only_for(&[Kind::Dense, Kind::Ragged], "to_f32")
    }

    /// As [`to_f32`](Self::to_f32), which then also takes f32, giving `(x − mean) × (1 / deviation)`.
    /// There is an entry of each for every place along `axis` of the shape or row, or one for all.
    pub fn normalize(self, axis: usize, mean: &[f32], deviation: &[f32]) -> Self {
        let normalization = Some(Normalization {
            axis: (mean.len() != 1).then_some(axis),
            mean: mean.into(),
            deviation: deviation.into(),
        });
        Self { normalization, ..self }.only_for(&[Kind::Dense, Kind::Ragged], "normalize")
    }

    /// Pads each list of a ragged or sparse field to `length`. A longer one is an error.
    pub fn padded(self, length: usize) -> Self {
        Self { form: Form::Padded(Some(length)), ..self }.only_for(&[Kind::Ragged, Kind::Sparse], "padded")
    }

    /// Pads each list of a ragged or sparse field to the longest in its batch.
    pub fn padded_to_longest(self) -> Self {
        Self { form: Form::Padded(None), ..self }.only_for(&[Kind::Ragged, Kind::Sparse], "padded_to_longest")
    }

    /// Makes a sparse field dense on the device. An index that is repeated adds up.
    pub fn scattered(self) -> Self {
        Self { form: Form::Scattered, ..self }.only_for(&[Kind::Sparse], "scattered")
    }

    /// Gives each index of a sparse field a value. A batch whose values are all 1 sends none.
    pub fn with_values(self) -> Self {
        Self { with_values: true, ..self }.only_for(&[Kind::Sparse], "with_values")
    }

    /// Widens the indices of a sparse field to i64, not i32.
    pub fn wide_indices(self) -> Self {
        Self { dtype: DType::I64, ..self }.only_for(&[Kind::Sparse], "wide_indices")
    }

    /// Samples in a dense array or a ragged row.
    pub(super) fn row_len(&self) -> usize {
        if self.kind == Kind::Sparse { 1 } else { self.shape.iter().product() }
    }

    /// The type that it travels as.
    pub(super) fn packed_dtype(&self) -> DType {
        match self.kind {
            Kind::Sparse if self.shape[0] <= 1 << 16 => DType::U16,
            Kind::Sparse => DType::U32,
            _ => self.dtype,
        }
    }

    /// How a kernel reads that type, if one can.
    pub(super) fn encoding(&self) -> Option<Encoding> {
        Some(match self.packed_dtype() {
            DType::U8 => Encoding::U8,
            DType::I8 => Encoding::I8,
            DType::U16 => Encoding::U16,
            DType::I16 => Encoding::I16,
            DType::F16 => Encoding::F16,
            DType::F32 => Encoding::Word,
            _ if self.kind == Kind::Sparse => Encoding::Word,
            _ => return None,
        })
    }

    fn check(&self) -> Result<()> {
        ensure!(
            self.misuse.is_none(),
            InvalidArgument,
            "`{}` does not apply to this kind of field",
            self.misuse.unwrap_or_default()
        );
        let sizes = 1..=i32::MAX as u64;
        ensure!(
            checked_len(&self.shape).is_some_and(|len| sizes.contains(&len)),
            InvalidArgument,
            "its size must be from 1 to 2^31 − 1, unlike {:?}",
            self.shape
        );
        if let Form::Padded(Some(length)) = self.form {
            ensure!(sizes.contains(&(length as u64)), InvalidArgument, "it cannot be padded to {length}");
        }
        if let Some(Normalization { axis, mean, deviation }) = &self.normalization {
            ensure!(
                self.encoding().is_some(),
                InvalidArgument,
                "only u8, i8, u16, i16, f16 and f32 convert to f32, not {}",
                self.dtype
            );
            let channels = axis.map_or(Some(1), |axis| self.shape.get(axis).copied());
            ensure!(
                channels == Some(mean.len()) && deviation.len() == mean.len(),
                InvalidArgument,
                "{} means and {} deviations do not suit axis {} of {:?}",
                mean.len(),
                deviation.len(),
                axis.unwrap_or(0),
                self.shape
            );
            let usable = mean.iter().all(|mean| mean.is_finite())
                && deviation.iter().all(|deviation| deviation.recip().is_normal());
            ensure!(usable, InvalidArgument, "means must be finite, and deviations finite and not zero");
        }
        Ok(())
    }
}
