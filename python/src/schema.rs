//! The package's description of a batch's fields, as the library's.

use pyo3::{prelude::*, types::PyDict};
use stillvox::staging::{Field, Schema};

use crate::runtime::Result;

/// From a `dict` of the package's `Spec`s.
pub fn schema(fields: &Bound<'_, PyDict>) -> Result<Schema> {
    fields.iter().try_fold(Schema::new(), |schema, (name, spec)| {
        let (kind, shape): (String, Vec<usize>) = (spec.getattr("kind")?.extract()?, spec.getattr("shape")?.extract()?);
        let dtype = spec.getattr("dtype")?.getattr("name")?.extract::<String>()?.parse()?;
        let mut field = match (kind.as_str(), &shape[..]) {
            ("dense", _) => Field::dense(dtype, &shape),
            ("ragged", _) => Field::ragged(dtype, &shape),
            ("sparse", &[dimension]) => Field::sparse(dimension),
            _ => Field::text(),
        };
        let switches = [
            ("optional", Field::optional as fn(Field) -> Field),
            ("to_f32", Field::to_f32),
            ("scattered", Field::scattered),
            ("with_values", Field::with_values),
            ("wide_indices", Field::wide_indices),
        ];
        for (name, switch) in switches {
            field = if spec.getattr(name)?.is_truthy()? { switch(field) } else { field };
        }
        field = match spec.getattr("padded")? {
            length if length.is_none() => field,
            length if length.eq("longest")? => field.padded_to_longest(),
            length => field.padded(length.extract()?),
        };
        if let Some((axis, mean, deviation)) = spec.getattr("normalize")?.extract::<Option<(_, Vec<_>, Vec<_>)>>()? {
            field = field.normalize(axis, &mean, &deviation);
        }
        Ok(schema.field(&name.extract::<String>()?, field))
    })
}
