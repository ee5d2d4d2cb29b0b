//! The fields of total generalised variation.
//!
//! Its arithmetic is in `shaders/tgv.wgsl`, which explains it, `shaders/cuda/tgv.cu` and `src/backend/cpu/tgv.rs`.

use super::model::{Carry, Field, Fields, Regulariser};

/// The step of `v` over that of `u`. The step of `q` is that of `p` over this.
pub(crate) const V_STEP_SHARE: f32 = 0.25;

const STATE: Field = Field { carried_with: Some(Carry::State), ..Field::SCALAR };
/// Its components are in the order x, z, y.
const VECTOR: Field = Field { image_components: 2, volume_components: 3, carried_with: Some(Carry::Dual), ..STATE };

/// The input `f`, the result `u` and its slope `v`, the extrapolations of those two, and the dual fields `p` and
/// `q`. That last is a symmetric matrix, whose mixed components are in the order zx, xy, yz.
///
/// A warm start keeps `v` too, since it does not follow from the dual fields.
const TGV_FIELDS: &[Field] = &[
    Field { name: "f", buffer: 0, ..Field::SCALAR },
    Field { name: "p", buffer: 1, ..VECTOR },
    Field { name: "q_diagonal", buffer: 2, ..VECTOR },
    Field { name: "q_mixed", buffer: 3, image_components: 1, ..VECTOR },
    Field { name: "v", buffer: 4, ..VECTOR },
    Field { name: "u", buffer: 0, ..STATE },
    Field { name: "ahead", buffer: 0, ..STATE },
    Field { name: "v_ahead", buffer: 5, carried_with: Some(Carry::State), ..VECTOR },
];

impl Fields {
    pub fn tgv(has_y: bool) -> Self {
        Self { regulariser: Regulariser::Tgv, table: TGV_FIELDS, channels: 1, has_y, extrapolates: true }
    }
}
