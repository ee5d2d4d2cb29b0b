//! DLPack, in its 0.x and 1.0 forms: lending a staged array to other libraries, and reading what they lend.
#![expect(unsafe_code, reason = "DLPack is a C interface")]

use std::{
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
    slice,
    sync::Arc,
};

use pyo3::{exceptions::PyBufferError, ffi, prelude::*, types::PyCapsule};
use stillvox::{__private::with_element, DeviceArray, interop};

use crate::{
    process::ProcessLocal,
    runtime::{Result, called},
    samples::{Bytes, copy},
};

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed {
    /// A consumer renames the capsule, and with that takes on calling the deleter.
    const NAME: &CStr;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// What the consumer sees, and behind it what keeps its pointers good.
#[repr(C)]
struct Loan<M> {
    managed: M,
    kept: Kept,
}

#[expect(dead_code, reason = "the tensor points into these")]
struct Kept {
    array: Arc<ProcessLocal<DeviceArray>>,
    shape: Vec<i64>,
    strides: Vec<i64>,
}

/// Any thread may call this, with or without the GIL.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `managed` is the start of a boxed loan, and DLPack has it deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Loan<M>>()) });
}

unsafe extern "C" fn delete_if_unclaimed<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the live capsule. While it has its first name, the loan is still its own.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<M: Managed>(py: Python<'_>, loan: Loan<M>) -> Result<Bound<'_, PyCapsule>> {
    let loan = NonNull::from(Box::leak(Box::new(loan))).cast();
    // SAFETY: the loan lives until the destructor, or else the consumer, deletes it.
    Ok(unsafe { PyCapsule::new_with_pointer_and_destructor(py, loan, M::NAME, Some(delete_if_unclaimed::<M>)) }?)
}

/// `place` is DLPack's device type and number. `stream` is the consumer's on CUDA, else `None`.
fn export<'py>(
    py: Python<'py>,
    shared: &Arc<ProcessLocal<DeviceArray>>,
    place: [i32; 2],
    stream: Option<usize>,
    versioned: bool,
) -> Result<Bound<'py, PyCapsule>> {
    let array = shared.get()?;
    let address = py.detach(|| -> stillvox::Result<usize> {
        Ok(match stream {
            // SAFETY: the protocol has the consumer name a stream of its own on this device, and
            // the manual has it keep that for as long as the batch.
            Some(stream) => unsafe { interop::cuda_pointer(array, stream as *mut c_void) }? as usize,
            None => with_element!(array.dtype(), T => array.view::<T>()?.as_ptr() as usize),
        })
    })?;
    let mut shape: Vec<i64> = array.shape().iter().map(|&side| side as i64).collect();
    let mut strides: Vec<i64> = (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    let name = array.dtype().to_string();
    let tensor = Tensor {
        data: address as *mut c_void,
        device: place,
        ndim: shape.len() as i32,
        code: u8::from(name.starts_with("uint")) + 2 * u8::from(name.starts_with("float")),
        bits: 8 * array.dtype().bytes() as u8,
        lanes: 1,
        shape: shape.as_mut_ptr(),
        strides: strides.as_mut_ptr(),
        byte_offset: 0,
    };
    let (context, kept) = (ptr::null_mut(), Kept { array: shared.clone(), shape, strides });
    if versioned {
        capsule(py, Loan { managed: Versioned { version: [1, 0], context, deleter: delete, flags: 0, tensor }, kept })
    } else {
        capsule(py, Loan { managed: Legacy { tensor, context, deleter: delete }, kept })
    }
}

/// What a capsule says of its array.
#[derive(IntoPyObject)]
pub struct Description {
    address: u64,
    /// DLPack's code for the kind of number, its bits, and its lanes.
    dtype: (u8, u8, u16),
    shape: Vec<i64>,
    /// In samples. An array in C order need not give them.
    strides: Option<Vec<i64>>,
    /// Whether writing to it would be forbidden, or would change only a copy.
    is_read_only: bool,
}

/// The capsule is not claimed, so its array lives for as long as it does.
#[pyfunction]
pub fn describe_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<Description> {
    const READ_ONLY_OR_COPIED: u64 = 0b11;
    // SAFETY: a capsule of either name holds that struct, which starts with its version if it has one. The shape and
    // any strides have `ndim` entries.
    unsafe {
        let (tensor, flags) = match capsule.pointer_checked(Some(Versioned::NAME)) {
            Ok(pointer) if pointer.cast::<u32>().read() != 1 => {
                return Err(PyBufferError::new_err("the array comes in a DLPack version other than 1"));
            }
            Ok(pointer) => (&pointer.cast::<Versioned>().as_ref().tensor, pointer.cast::<Versioned>().as_ref().flags),
            Err(_) => (&capsule.pointer_checked(Some(Legacy::NAME))?.cast::<Legacy>().as_ref().tensor, 0),
        };
        let listed =
            |start: *mut i64| (!start.is_null()).then(|| slice::from_raw_parts(start, tensor.ndim as usize).to_vec());
        Ok(Description {
            address: tensor.data.addr() as u64 + tensor.byte_offset,
            dtype: (tensor.code, tensor.bits, tensor.lanes),
            shape: listed(tensor.shape).unwrap_or_default(),
            strides: listed(tensor.strides),
            is_read_only: flags & READ_ONLY_OR_COPIED != 0,
        })
    }
}

/// An array of a batch.
#[pyclass(frozen, module = "stillvox._native")]
pub struct Array(Arc<ProcessLocal<DeviceArray>>);

impl From<DeviceArray> for Array {
    fn from(array: DeviceArray) -> Self {
        Self(Arc::new(ProcessLocal::new(array)))
    }
}

#[pymethods]
impl Array {
    #[getter]
    fn shape(&self) -> PyResult<&[usize]> {
        Ok(self.0.get()?.shape())
    }

    #[getter]
    fn dtype(&self) -> PyResult<String> {
        Ok(self.0.get()?.dtype().to_string())
    }

    fn export<'py>(
        &self,
        py: Python<'py>,
        place: [i32; 2],
        stream: Option<usize>,
        versioned: bool,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        called(py, || export(py, &self.0, place, stream, versioned))
    }

    /// Copies it from any device.
    fn download(&self, py: Python<'_>, mut bytes: Bytes) -> PyResult<()> {
        let array = self.0.get()?;
        let download = || {
            with_element!(array.dtype(), T => {
                let samples = array.to_array::<T>()?;
                copy(bytemuck::cast_slice(samples.as_slice().unwrap_or_default()), bytes.as_mut_slice()?)
            })
        };
        called(py, || Ok(py.detach(download)?))
    }
}
