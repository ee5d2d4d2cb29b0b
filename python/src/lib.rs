//! `stillvox._native`: plain functions over opaque handles. The classes, the defaults and all that
//! concerns NumPy are in the Python package, and `_native.pyi` has the signatures.
//!
//! Whatever may wait lets go of the GIL first, and no thread takes the GIL while it holds a lock
//! that the library shares between calls.

mod denoise;
mod device;
mod dlpack;
mod handle;
mod runtime;
mod samples;
mod staging;

use pyo3::{IntoPyObjectExt, ffi, prelude::*, types::PyCFunction};

/// Adds functions that take `py` and then these positional arguments.
macro_rules! export {
    ($module:ident: $($home:ident::$name:ident($($argument:ident),+)),+ $(,)?) => {$(
        let function = PyCFunction::new_closure($module.py(), None, None, |arguments, _| {
            let (py, ($($argument,)+)) = (arguments.py(), arguments.extract()?);
            let result = $home::$name(py, $($argument),+);
            let logged = runtime::flush_log(py);
            let value = result.map_err(|failure| failure.into_exception(py))?;
            logged.and(value.into_py_any(py))
        })?;
        $module.setattr(stringify!($name), function)?;
    )+};
}

fn populate(module: &Bound<'_, PyAny>) -> PyResult<()> {
    export!(module:
        runtime::run_command(arguments),
        device::open_devices(name, threads, fallback),
        device::describe_devices(devices, free_memory),
        device::host_budget(size),
        denoise::new_denoiser(settings, devices),
        denoise::denoise(denoiser, source, sink, progress),
        denoise::choose_weight(denoiser, source),
        denoise::weight_sample(denoiser, shape),
        denoise::plan(denoiser, shape, input, output),
        denoise::denoise_file(arguments, progress),
        staging::set_budgets(devices, pinned, on_device),
        staging::new_loader(devices, schema, len, get, settings),
        staging::start_epoch(loader, epoch, first_batch),
        staging::new_channel(devices, schema),
        staging::send(producer, len, values, text),
        staging::next_batch(flow),
        staging::close(end),
        staging::statistics(of),
        dlpack::export(array, place, stream, versioned),
        dlpack::download(array, bytes),
    );
    module.setattr("VERSION", env!("CARGO_PKG_VERSION"))
}

/// What `#[pymodule]` would write.
#[expect(unsafe_code, reason = "Python finds the module by this symbol")]
#[unsafe(no_mangle)]
extern "C" fn PyInit__native() -> *mut ffi::PyObject {
    let definition = Box::leak(Box::new(ffi::PyModuleDef {
        m_base: ffi::PyModuleDef_HEAD_INIT,
        m_name: c"stillvox._native".as_ptr(),
        m_doc: std::ptr::null(),
        m_size: -1,
        m_methods: std::ptr::null_mut(),
        m_slots: std::ptr::null_mut(),
        m_traverse: None,
        m_clear: None,
        m_free: None,
    }));
    Python::attach(|py| {
        // SAFETY: the definition is never freed, and the call returns a new reference or sets an error.
        let module = unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyModule_Create(definition)) };
        module.and_then(|module| populate(&module).map(|()| module.into_ptr())).unwrap_or_else(|error| {
            error.restore(py);
            std::ptr::null_mut()
        })
    })
}
