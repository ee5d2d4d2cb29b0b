#![expect(unsafe_code, reason = "it plays an application that has a stream of its own")]

use std::ptr::null_mut;

use cudarc::driver::sys;
use ndarray::Array2;

use super::budgeted;
use crate::{
    DType, interop,
    staging::{Arrays, Field, Schema, Stager},
    support::on,
};

#[test]
fn a_buffer_is_not_reused_before_the_applications_stream_is_done_with_it() {
    const BYTES: usize = 4096;
    on("cuda:0", |device| {
        // With room for one batch, each takes the buffer of the one before.
        let (_, probed) = budgeted(device, BYTES as u64, BYTES as u64);
        let mut stager = Stager::new(&probed, Schema::new().field("x", Field::dense(DType::U8, &[BYTES]))).unwrap();
        let mut stage = |stamp: u8| {
            let batch = stager.stage(&Arrays::new(1).dense("x", Array2::from_elem((1, BYTES), stamp).view())).unwrap();
            // This makes the probe let go of the upload.
            assert_eq!(batch.array("x").unwrap().to_array::<u8>().unwrap()[[0, 0]], stamp);
            batch
        };
        // SAFETY: every handle is made here and outlives its uses, and the copy is waited for.
        unsafe {
            let (mut context, mut stream, mut seen) = (null_mut(), null_mut(), null_mut());
            sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
            sys::cuCtxPushCurrent_v2(context).result().unwrap();
            sys::cuMemHostAlloc(&mut seen, BYTES, 0).result().unwrap();
            for stamp in 0..10 {
                sys::cuStreamCreate(&mut stream, 1).result().unwrap();
                let batch = stage(stamp);
                let address = interop::cuda_pointer(batch.array("x").unwrap(), stream.cast()).unwrap();
                sys::cuMemcpyDtoHAsync_v2(seen, address, BYTES, stream).result().unwrap();
                drop(batch);
                stage(255);
                sys::cuStreamSynchronize(stream).result().unwrap();
                sys::cuStreamDestroy_v2(stream).result().unwrap();
                assert_eq!(std::slice::from_raw_parts(seen.cast::<u8>(), BYTES), [stamp; BYTES]);
            }
            sys::cuMemFreeHost(seen).result().unwrap();
            sys::cuCtxPopCurrent_v2(&mut context).result().unwrap();
            sys::cuDevicePrimaryCtxRelease_v2(0).result().unwrap();
        }
    });
}
