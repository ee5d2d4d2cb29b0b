//! Checks what a producer hands over against the schema, before any memory is taken for it.

use std::ops::Range;

use super::{
    sample::{Value, Values},
    schema::{Field, Form, Kind, Schema},
};
use crate::{
    error::{Error, Result, ensure, err},
    volume::{Number, with_element},
};

/// Consecutive samples of a batch that were handed over together.
#[derive(Clone, Copy)]
pub(super) struct BatchPart<'a> {
    pub values: &'a Values<'a>,
    /// `None` for one sample, whose arrays have no axis of samples.
    pub batched: Option<usize>,
    /// The index by which errors name the first sample.
    pub first: usize,
}

impl BatchPart<'_> {
    pub fn len(&self) -> usize {
        self.batched.unwrap_or(1)
    }

    /// The rows that each sample has of a value.
    pub fn lists<'v>(&self, value: Option<&'v Value<'_>>) -> impl Iterator<Item = Range<usize>> + use<'v> {
        let (offsets, rows) =
            value.map_or((None, 0), |value| (value.offsets, value.shape.first().copied().unwrap_or(0)));
        (0..self.len()).map(move |sample| offsets.map_or(0..rows, |offsets| offsets[sample]..offsets[sample + 1]))
    }

    pub fn check(&self, schema: &Schema) -> Result<()> {
        let about =
            |error: Error, sample: Option<usize>, name: &str| match sample.or(self.batched.is_none().then_some(0)) {
                Some(sample) => error.about(format_args!("sample {}, field `{name}`", self.first + sample)),
                None => error.about(format_args!("field `{name}`")),
            };
        if let Some((name, _)) =
            self.values.0.iter().find(|(name, _)| schema.fields.iter().all(|(known, _)| known != name))
        {
            return Err(about(err!(InvalidData, "the schema has no such field"), None, name));
        }
        for (name, field) in &schema.fields {
            let value = self.values.get(name);
            self.check_form(field, value).map_err(|error| about(error, None, name))?;
            if let (Some(value), Kind::Ragged | Kind::Sparse) = (value, field.kind) {
                for (sample, rows) in self.lists(Some(value)).enumerate() {
                    check_list(field, value, rows).map_err(|error| about(error, Some(sample), name))?;
                }
            }
        }
        Ok(())
    }

    fn check_form(&self, field: &Field, value: Option<&Value<'_>>) -> Result<()> {
        let Some(value) = value else {
            ensure!(field.optional, InvalidData, "it is missing, and the schema does not make it optional");
            return Ok(());
        };
        let (len, shape, dtype) = (self.len(), &value.shape, value.dtype);
        if field.kind == Kind::Text || value.text.is_some() {
            ensure!(field.kind == Kind::Text, InvalidData, "it is text, and the schema calls for numbers");
            ensure!(
                value.text.as_ref().is_some_and(|text| text.len() == len),
                InvalidData,
                "it must be one string for each sample"
            );
            return Ok(());
        }
        if field.kind == Kind::Sparse {
            ensure!(
                dtype.family() != 'f' && shape.len() == 1,
                InvalidData,
                "it must be a list of integers, not {dtype} of shape {shape:?}"
            );
        } else {
            ensure!(dtype == field.dtype, InvalidData, "it is {dtype}, and the schema says {}", field.dtype);
            let (first, first_suits) = match (field.kind, self.batched) {
                (Kind::Ragged, _) => (Some("any".into()), !shape.is_empty()),
                (_, Some(len)) => (Some(len.to_string()), shape.first() == Some(&len)),
                (_, None) => (None, true),
            };
            if !first_suits || shape[usize::from(first.is_some())..] != field.shape {
                let sides: Vec<String> = first.into_iter().chain(field.shape.iter().map(usize::to_string)).collect();
                return Err(err!(
                    InvalidData,
                    "its shape is {shape:?}, and the schema calls for [{}]",
                    sides.join(", ")
                ));
            }
        }
        if let Some(values) = &value.values {
            ensure!(field.with_values, InvalidData, "it has values, and the schema does not say `with_values`");
            ensure!(values.len() == shape[0], InvalidData, "it has {} indices and {} values", shape[0], values.len());
        }
        match (field.kind, value.offsets) {
            (Kind::Dense, offsets) => {
                ensure!(offsets.is_none(), InvalidData, "it has offsets, and the schema says that it is dense");
            }
            (_, None) => {
                ensure!(self.batched.is_none(), InvalidData, "it needs offsets, to divide it among the samples");
            }
            (_, Some(offsets)) => {
                let divides = offsets.len().checked_sub(1) == Some(len)
                    && offsets.is_sorted()
                    && offsets[0] == 0
                    && offsets[len] == shape[0];
                ensure!(
                    divides,
                    InvalidData,
                    "its offsets must be one more than its {len} samples, and rise from 0 to {}",
                    shape[0]
                );
            }
        }
        Ok(())
    }
}

fn check_list(field: &Field, value: &Value<'_>, rows: Range<usize>) -> Result<()> {
    if let Form::Padded(Some(length)) = field.form {
        ensure!(rows.len() <= length, InvalidData, "it has {} entries, and the schema pads to {length}", rows.len());
    }
    if field.kind == Kind::Sparse {
        let dimension = field.shape[0];
        let stray = with_element!(value.dtype, T => {
            let indices = bytemuck::cast_slice::<u8, T>(value.bytes())[rows].iter();
            indices.map(|index| index.widen()).find(|index| !(0.0..dimension as f64).contains(index))
        });
        if let Some(index) = stray {
            return Err(err!(InvalidData, "the index {index} is out of range; it must be from 0 to {}", dimension - 1));
        }
    }
    Ok(())
}
