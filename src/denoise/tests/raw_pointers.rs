//! Every route through the CPU's kernels, at sizes that a memory checker can afford. CI runs these under
//! valgrind. All buffers are under 1 MiB, so they lie on the heap, where it knows their ends.

use ndarray::ArrayD;

use crate::{
    Denoiser, DenoiserBuilder, Device, Element, Method, Norm,
    support::{noise, offered_budget, run},
};

/// Padded rows, rows that fill their last cache line, strips, packed rows, an image, and a line.
const SHAPES: [&[usize]; 7] = [&[20, 30, 37], &[9, 11, 32], &[30, 70, 17], &[40, 19, 3], &[50, 7], &[40, 300], &[77]];

/// Runs it whole on three threads, and in the least memory that will do, which takes tiles and passes.
fn assert_any_cut_agrees<T: Element + PartialEq>(settings: &DenoiserBuilder, input: &ArrayD<T>) {
    let device = Device::options().name("cpu").threads(3).open().unwrap();
    let refusal = settings.clone().device_memory(1).build(&device).unwrap().plan(input.shape(), T::DTYPE, T::DTYPE);
    let least = settings.clone().device_memory(offered_budget(&refusal.unwrap_err()));
    let [whole, cut] = [settings, &least].map(|settings| run(settings, &device, input).0);
    let bytes = |array: &ArrayD<T>| bytemuck::cast_slice::<T, u8>(array.as_slice().unwrap()).to_vec();
    assert!(bytes(&whole) == bytes(&cut) && bytes(&whole) != bytes(input), "{:?}, {settings:?}", input.shape());
}

#[test]
fn each_layout_and_variant_of_the_arithmetic() {
    for shape in SHAPES {
        let (input, usual) = (noise(shape, 1), Denoiser::builder().weight(0.1));
        for iterations in [1, 2, 17] {
            assert_any_cut_agrees(&usual.clone().iterations(iterations), &input);
        }
        let weighted = usual.clone().iterations(10).method(Method::Ramp).spacing(&[2.0, 1.0, 1.5][..shape.len()]);
        assert_any_cut_agrees(&weighted.min(0.2), &input);
        let masked = input.mapv(|value| if value > 0.9 { f32::NAN } else { value });
        assert_any_cut_agrees(&usual.iterations(3).keep_nan(true).norm(Norm::Anisotropic), &masked);
    }
}

#[test]
fn the_models_that_follow_their_table_of_fields() {
    for shape in SHAPES {
        let (input, usual) = (noise(shape, 1), Denoiser::builder().weight(0.1).iterations(3));
        let masked = input.mapv(|value| if value > 0.9 { f32::NAN } else { value });
        assert_any_cut_agrees(&usual.clone().model(crate::Model::Tgv).keep_nan(true), &masked);
        let axes = format!("C{}", &"ZYX"[3 - shape.len()..]);
        assert_any_cut_agrees(&usual.couple_channels(true).axes(&axes), &noise(&[&[2], shape].concat(), 1));
    }
}

#[test]
fn integers_which_share_words_in_the_inbox_and_the_outbox() {
    for shape in SHAPES {
        let (input, settings) = (noise(shape, 2), Denoiser::builder().weight(20.0).iterations(2));
        assert_any_cut_agrees(&settings, &input.mapv(|value| (value * 255.0) as u8));
        assert_any_cut_agrees(&settings, &input.mapv(|value| (value * 200.0 - 100.0) as i16));
    }
}

#[test]
fn a_warm_start_which_carries_the_dual_field() {
    for shape in SHAPES {
        let (input, settings) = (noise(shape, 3), Denoiser::builder().weight(0.1).iterations(4).warm_start(true));
        let (mut denoiser, mut output) = (settings.build(&Device::open("cpu").unwrap()).unwrap(), input.clone());
        let [cold, warm] = [(); 2].map(|()| denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap());
        assert!(warm.rms_error_bound < cold.rms_error_bound, "{shape:?}");
    }
}
