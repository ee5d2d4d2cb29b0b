use std::{fs, mem::offset_of, path::PathBuf, process::Command};

use naga::{
    Module,
    ShaderStage::Compute,
    back::{glsl, hlsl, msl, pipeline_constants::process_overrides, spv},
    valid::{Capabilities, ModuleInfo, ValidationFlags, Validator},
};

use super::source;
use crate::{
    kernel::{Entry, Fields, Flags, INBOX, OUTBOX, Pointwise, SWEEP_BUFFERS, SweepParams, TgvEntry, Unpack, Variant},
    support::skip,
};

pub(super) fn parse(entry: Entry) -> (Module, ModuleInfo) {
    let module = naga::front::wgsl::parse_str(source(entry)).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module).unwrap();
    (module, info)
}

#[test]
fn every_shader_validates_and_lays_out_its_parameters_as_rust_does() {
    macro_rules! layout {
            ($type:ty: $($field:ident)+) => {{
            let offsets = vec![$((stringify!($field).to_owned(), offset_of!($type, $field))),+];
            (offsets, size_of::<$type>().next_multiple_of(16))
        }};
        }
    let sweep = layout!(SweepParams: origin pitch extent slice size ring_slices group_log2 slot copy_start has_y carry
        groups scale sample_bits sample_min negative_zero kept_from other_copy_start kept_to march phases
        thetas pointwise sigma v_step channels);
    let unpack = layout!(Unpack: operation encoding source output count constant offsets lists row_len padded_len
            fill table channels channel_stride values groups);
    for entry in Entry::ALL {
        let (module, _) = parse(entry);
        let point = module.entry_points.iter().find(|point| point.name == entry.name()).unwrap();
        assert!(point.workgroup_size == [256, 1, 1] || entry == Entry::Blocked);

        let (_, params) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some("Params")).unwrap();
        let naga::TypeInner::Struct { members, span } = &params.inner else { panic!("Params is no struct") };
        let in_wgsl: Vec<_> =
            members.iter().map(|member| (member.name.clone().unwrap(), member.offset as usize)).collect();
        assert_eq!(&(in_wgsl, *span as usize), if entry == Entry::Unpack { &unpack } else { &sweep });
    }
}

/// The lines between the braces of a struct in a shader's source.
fn members<'a>(source: &'a str, name: &str) -> Vec<&'a str> {
    let body = source.split_once(&format!("struct {name} {{")).unwrap().1.split_once('}').unwrap().0;
    body.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//")).collect()
}

#[test]
fn both_kinds_of_gpu_kernel_declare_the_pointwise_struct_and_the_flags_as_rust_does() {
    let (wgsl, cuda) = (source(Entry::Dual), include_str!("../../../../shaders/cuda/tv.cu"));
    let shown = format!("{:#?}", Pointwise::FOR_TRIALS);
    let in_rust: Vec<_> = shown.lines().filter_map(|line| line.trim().split_once(": ")).collect();
    let declared = |spell: fn(&str, [&str; 2]) -> String| -> Vec<String> {
        let types = |value: &str| match value {
            "[" => ["vec3<f32>", "Vec3"],
            _ if value.contains('.') => ["f32", "float"],
            _ => ["u32", "u32"],
        };
        in_rust.iter().map(|(name, value)| spell(name, types(value))).collect()
    };
    assert_eq!(members(wgsl, "Pointwise"), declared(|name, [wgsl, _]| format!("{name}: {wgsl},")));
    assert_eq!(members(cuda, "Pointwise"), declared(|name, [_, cuda]| format!("{cuda} {name};")));
    for (name, flag) in Flags::named() {
        assert!(wgsl.contains(&format!("override {name}: bool;")), "{name}");
        assert!(cuda.contains(&format!("#define {name} {}u\n", flag.0)), "{name}");
    }
}

#[test]
fn both_kinds_of_gpu_kernel_bind_the_fields_as_the_table_says() {
    let models = [
        (Fields::tv(true, true), Entry::Dual, include_str!("../../../../shaders/cuda/ring.cu"), "Ring"),
        (
            Fields::tgv(true),
            Entry::Tgv(TgvEntry::Dual),
            include_str!("../../../../shaders/cuda/tgv_kernels.cu"),
            "TgvRing",
        ),
    ];
    for (fields, entry, cuda, ring) in models {
        let mut names = [""; SWEEP_BUFFERS];
        for field in fields.table {
            names[field.buffer] = if names[field.buffer].is_empty() { field.name } else { "scalars" };
        }
        (names[INBOX], names[OUTBOX]) = ("inbox", "outbox");
        let (module, _) = parse(entry);
        for (binding, name) in (0..).zip(names) {
            let (_, variable) =
                module.global_variables.iter().find(|(_, own)| own.name.as_deref() == Some(name)).unwrap();
            assert_eq!(variable.binding.unwrap().binding, binding, "{name}");
        }
        let (fields, mailboxes) = (names[..INBOX].join(", "), names[INBOX..].join(", "));
        assert_eq!(members(cuda, ring), [format!("Global<float> {fields};"), format!("Global<u32> {mailboxes};")]);
    }
}

#[test]
fn every_shader_file_is_part_of_a_pipeline() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "wgsl") {
            let text = std::fs::read_to_string(&path).unwrap();
            assert!(Entry::ALL.iter().any(|&entry| source(entry).contains(&text)), "{path:?}");
        }
    }
}

/// FXC fails with an internal error where the choice is left to run time.
#[test]
fn every_switch_in_the_unpacking_shader_is_decided_when_its_pipeline_is_built() {
    fn selectors(block: &naga::Block) -> Vec<naga::Handle<naga::Expression>> {
        let within = |statement: &naga::Statement| match statement {
            naga::Statement::Switch { selector, .. } => vec![*selector],
            naga::Statement::Block(body) | naga::Statement::Loop { body, .. } => selectors(body),
            naga::Statement::If { accept, reject, .. } => [selectors(accept), selectors(reject)].concat(),
            _ => Vec::new(),
        };
        block.iter().flat_map(within).collect()
    }
    let (module, _) = parse(Entry::Unpack);
    let functions = module.functions.iter().map(|(_, function)| function).chain([&module.entry_points[0].function]);
    let switches: Vec<_> = functions
        .flat_map(|function| selectors(&function.body).into_iter().map(|selector| &function.expressions[selector]))
        .collect();
    assert!(!switches.is_empty(), "no switch was found");
    assert!(switches.iter().all(|selector| matches!(selector, naga::Expression::Override(_))), "{switches:?}");
}

/// As SPIR-V, HLSL, MSL and GLSL, each in the oldest version that wgpu might ask for.
fn translate(module: &Module, info: &ModuleInfo, name: &str) -> [Vec<u8>; 4] {
    let spirv = spv::write_vec(module, info, &Default::default(), None).unwrap();

    let (mut hlsl, options, point) = (String::new(), hlsl::Options::default(), hlsl::PipelineOptions::default());
    let written = hlsl::Writer::new(&mut hlsl, &options, &point).write(module, info, None).unwrap();
    assert!(written.entry_point_names[0].as_ref().is_ok_and(|written| written == name));

    let options = msl::Options { lang_version: (2, 0), ..Default::default() };
    let (msl, written) = msl::write_string(module, info, &options, &Default::default()).unwrap();
    assert!(written.entry_point_names[0].is_ok());

    let (mut glsl, options) = (String::new(), glsl::Options::default());
    let point = glsl::PipelineOptions { shader_stage: Compute, entry_point: name.into(), multiview: None };
    glsl::Writer::new(&mut glsl, module, info, &options, &point, Default::default()).unwrap().write().unwrap();
    [bytemuck::cast_slice(&spirv).into(), hlsl.into(), msl.into(), glsl.into()]
}

fn validate(line: &str, files: &[PathBuf]) {
    let (program, flags) = line.split_once(' ').unwrap();
    let folder = files[0].parent().unwrap();
    match Command::new(program).args(flags.split(' ')).args(files).current_dir(folder).output() {
        Ok(ran) => {
            assert!(ran.status.success(), "{files:?}: {}", String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()))
        }
        Err(cause) => skip(format_args!("{program}: {cause}")),
    }
}

/// Only Apple has a validator for MSL.
#[test]
fn every_variant_translates_to_every_language_and_passes_its_validator() {
    let folder = tempfile::tempdir().unwrap();
    let mut files = [const { Vec::new() }; 4];
    for entry in Entry::ALL {
        let ((module, info), name) = (parse(entry), entry.name());
        let first = files[0].len();
        for (index, constants) in Variant::every(entry).into_iter().enumerate() {
            let constants = constants.into_iter().map(|(name, value)| (name.into(), value)).collect();
            let (module, info) = process_overrides(&module, &info, Some((Compute, name)), &constants).unwrap();
            for (language, code) in translate(&module, &info, name).into_iter().enumerate() {
                let path = folder.path().join(format!("{name}-{index}.{}", ["spv", "hlsl", "metal", "comp"][language]));
                fs::write(&path, code).unwrap();
                files[language].push(path);
            }
        }
        for file in files[1][first..].chunks(1) {
            validate(&format!("glslangValidator -D -V -S comp -Od -e {name}"), file);
        }
    }
    files[0].chunks(1).for_each(|file| validate("spirv-val --target-env vulkan1.0", file));
    validate("glslangValidator -S comp", &files[3]);
    assert!(files[0].len() > 150);
}
