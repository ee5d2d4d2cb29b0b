//! BigDataViewer: a dataset for each time point, setup and level, such as `t00000/s00/0/cells`.

use std::{collections::BTreeMap, path::Path};

use super::{
    coordinates::{usual_unit, values},
    gather,
    node::{MAX_OBJECTS, Node},
    spim_data::{self, Setup},
};
use crate::{
    DType,
    error::{Result, advise, ensure, err},
    formats::{
        Channel, Header, Input, Placement, ReadOptions,
        chunked::packed::Packed,
        input::choose,
        units,
        vector::{UPRIGHT, Vector, alike, length, minus, times, unit},
    },
    volume::show_shape,
};

/// What a path names. Unlike a path in the file, it may start at the setup, and then means all its time points.
struct Wanted {
    time: Option<usize>,
    setup: Option<usize>,
    level: usize,
}

impl Wanted {
    fn parse(path: &str) -> Option<Self> {
        let mut names = path.split_terminator('/').peekable();
        let mut take = |prefix: &str| {
            let number = names.peek()?.strip_prefix(prefix)?.parse().ok()?;
            names.next().map(|_| number)
        };
        let (time, setup) = (take("t"), take("s"));
        let level = setup.and_then(|_| take("")).unwrap_or(0);
        names.all(|name| name == "cells").then_some(Self { time, setup, level })
    }
}

/// `None` unless the file is BigDataViewer's, and `start` is in its images. `xml` is what the user named.
pub(super) fn open(root: &Node, start: &str, xml: Option<&Path>, options: &ReadOptions) -> Result<Option<Input>> {
    let Some(Wanted { time, setup, level }) = Wanted::parse(start) else { return Ok(None) };
    let is_time =
        |name: &str| name.len() >= 6 && name.strip_prefix('t').is_some_and(|rest| rest.parse::<u32>().is_ok());
    if !root.links()?.iter().any(|link| is_time(&link.0)) {
        return Ok(None);
    }
    let mut times = root.numbered("t")?;
    times.retain(|found| time.is_none_or(|time| time == found.0));
    // The setups are those that any time point has, each with the shape of its first image.
    let mut shapes = BTreeMap::new();
    for (_, group) in &times {
        for (id, group) in group.numbered("s")?.into_iter().filter(|found| setup.is_none_or(|id| id == found.0)) {
            if let (false, Some(cells)) = (shapes.contains_key(&id), group.member(&format!("{level}/cells"))) {
                shapes.extend(cells.shape().and_then(|shape| <[usize; 3]>::try_from(shape).ok()).map(|it| (id, it)));
            }
        }
    }
    let (ids, shapes): (Vec<usize>, Vec<[usize; 3]>) = shapes.into_iter().unzip();
    let Some(&sides) = shapes.first() else { return Ok(None) };
    ensure!(times.len() * ids.len() <= MAX_OBJECTS, InvalidData, [dataset], "it has too many images; choose one");

    let xml = spim_data::find(&root.path, xml);
    let setups = xml.as_ref().and_then(|xml| spim_data::setups(&xml.1, &ids));
    let setups = setups.unwrap_or_else(|| ids.iter().map(|_| Setup::default()).collect());
    let is_channel = |(setup, shape): (&Setup, &[usize; 3])| {
        (&setup.view, setup.voxel_size, *shape) == (&setups[0].view, setups[0].voxel_size, sides)
    };
    if !setups.iter().zip(&shapes).all(is_channel) {
        let prefix = time.map_or(String::new(), |time| format!("t{time:05}/"));
        let choice = |((id, shape), setup): ((&usize, &[usize; 3]), &Setup)| {
            let view: String = setup.view.iter().map(|(kind, id)| format!(", {kind} {id}")).collect();
            (format!("{prefix}s{id:02}"), format!("{}{view}", show_shape(shape)), None)
        };
        return choose("BigDataViewer setups", ids.iter().zip(&shapes).zip(&setups).map(choice).collect(), None);
    }

    let mut images = Vec::new();
    for ((time, group), id) in times.iter().flat_map(|time| ids.iter().map(move |id| (time, id))) {
        let within = format!("s{id:02}/{level}/cells");
        let path = format!("t{time:05}/{within}");
        let node = group.find(&within)?.filter(|node| node.shape().is_some_and(|shape| shape == sides));
        let odd = || err!(InvalidData, [dataset], "{path} is missing or has another size; choose one time point");
        let node = node.ok_or_else(odd)?;
        images.push((path, node));
    }
    let mut input = gather::stack(images, ids.len(), sides, options)?;

    let pyramid = root.member(&format!("s{:02}", ids[0]));
    let factors = pyramid.as_ref().and_then(|pyramid| values(&pyramid.member("resolutions")?)).unwrap_or_default();
    let factors: &[Vector] = factors.as_chunks().0;
    input.header.extras.levels = (factors.len() > level.max(1)).then(|| factors.len() - level);
    match factors.get(level).or((level == 0).then_some(&[1.0; 3])) {
        Some(&factors) if xml.is_some() => measure(&mut input.header, &setups[0], factors),
        _ => warn_of_unknown_spacing(&root.path),
    }
    if setups.iter().any(|setup| setup.channel_name.is_some()) {
        let channel = |setup: &Setup| Channel { name: setup.channel_name.clone(), ..Channel::default() };
        input.header.extras.channels = setups.iter().map(channel).collect();
    }
    input.companions.extend(xml.map(|xml| xml.0));

    // Java has no unsigned numbers. Only newer files say what is meant, and the others always mean u16.
    let declared = pyramid.and_then(|pyramid| pyramid.attributes()["dataType"].as_str()?.parse::<DType>().ok());
    let stored = input.header.dtype;
    let meant = declared.or((stored == DType::I16).then_some(DType::U16));
    let meant =
        meant.filter(|meant| meant.bytes() == stored.bytes() && (meant.family(), stored.family()) == ('u', 'i'));
    Ok(Some(Packed::plain(meant.unwrap_or(stored)).unpack(input)))
}

fn warn_of_unknown_spacing(path: &Path) {
    advise!(
        Warn,
        [spacing],
        "BigDataViewer keeps the voxel size in an XML file, and none that gives it was found; put {} beside the file",
        path.with_extension("xml").file_name().unwrap_or_default().display()
    );
}

/// `factors` say how much coarser the level is than the finest, along x, y and z.
fn measure(header: &mut Header, setup: &Setup, factors: Vector) {
    let steps = setup.registration.map(|[x, y, z, _]| [x, y, z]);
    let registered = steps.map(|steps| steps.map(length));
    // Without a calibration, it is the registration that stretches the voxels.
    let is_calibrated = |size: &Vector| *size != [1.0; 3] || setup.unit.as_deref().and_then(units::symbol).is_some();
    let calibrated = setup.voxel_size.filter(is_calibrated);
    let Some(size) = calibrated.or(registered).or(setup.voxel_size) else {
        return advise!(Warn, [spacing], "BigDataViewer's XML gives no voxel size that can be read");
    };
    header.spacing = Some((0..3).rev().map(|axis| size[axis] * factors[axis]).collect());
    header.unit = calibrated.and(setup.unit.as_deref()).map(usual_unit);

    let Some(([.., origin], steps)) = setup.registration.zip(steps) else { return };
    // A registration is in a unit of its own, which is often the smallest side of a voxel.
    let ratios = [0, 1, 2].map(|axis| size[axis] / length(steps[axis]));
    if ratios.iter().all(|ratio| (ratio / ratios[0] - 1.0).abs() < 1e-3) {
        let to_centre = |origin, axis: usize| minus(origin, times(steps[axis], (1.0 - factors[axis]) / 2.0));
        header.placement = Some(Placement::along(times((0..3).fold(origin, to_centre), ratios[0]), &steps));
    } else if origin != [0.0; 3] || !alike(&steps.map(unit), &UPRIGHT) {
        header.extras.unkept.push("registration in BigDataViewer's XML".into());
    }
}
