//! The numeric types of HDF5.

use hdf5_reader::{ByteOrder, Datatype};

use crate::{
    DType,
    volume::{Number, swap_bytes, with_element},
};

/// The type, and whether its byte order is not the machine's.
pub(super) fn number(datatype: &Datatype) -> Option<(DType, bool)> {
    let (family, size, order) = match *datatype {
        Datatype::FixedPoint { size, signed, byte_order } => (if signed { 'i' } else { 'u' }, size, byte_order),
        Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
        // h5py's booleans.
        Datatype::Enum { ref base, .. } => return number(base),
        _ => return None,
    };
    Some((DType::from_parts(family, size.into())?, (order == ByteOrder::BigEndian) != cfg!(target_endian = "big")))
}

pub(super) fn widen(bytes: &[u8], dtype: DType, swapped: bool) -> Vec<f64> {
    let mut bytes = bytes.to_vec();
    swap_bytes(&mut bytes, if swapped { dtype.bytes() } else { 1 });
    let samples = bytes.chunks_exact(dtype.bytes());
    with_element!(dtype, T => samples.map(|sample| bytemuck::pod_read_unaligned::<T>(sample).widen()).collect())
}
