//! What the XML says of one image beside its pages: its geometry, its channels, and the fields that are kept.

use roxmltree::Node;

use super::xml::{self, SCHEMA, child, children, number};
use crate::formats::{
    Channel, Provenance,
    own_fields::mentions_a_person,
    tiff::{
        kept::{Element, OmeFields},
        layout::{Layout, seconds},
        shaped::{CHANNELS, channels_from_json},
    },
    units::convert,
};

/// The namespace of the annotation that stillvox writes.
pub(super) const OUR_ANNOTATION: &str = "stillvox";

/// Fills in a layout that has its axes. `channels` are the numbers of those that are there.
pub(super) fn read(layout: &mut Layout, pixels: Node, channels: &[usize]) {
    read_geometry(layout, pixels);
    let root = pixels.document().root_element();
    let ours = root.descendants().filter(|node| node.attribute("Namespace") == Some(OUR_ANNOTATION));
    let entries: Vec<Node> = ours.flat_map(|annotation| annotation.descendants()).collect();
    let entry = |key: &str| entries.iter().find(|entry| entry.attribute("K") == Some(key))?.text();
    layout.provenance = entry(Provenance::KEY).and_then(Provenance::from_line);
    let noted = entry(CHANNELS).and_then(|text| serde_json::from_str(text).ok());
    let noted = channels_from_json(&noted.unwrap_or_default());

    let elements: Vec<Node> = children(pixels, "Channel").collect();
    let channel = |&index: &usize| Channel {
        name: elements.get(index).and_then(|one| one.attribute("Name")).filter(|name| !name.is_empty()).map(Into::into),
        // Red, green, blue and opacity, as a signed number.
        colour: elements.get(index).and_then(|&one| number::<i64>(one, "Color")).map(|rgba| {
            let [red, green, blue, _] = (rgba as u32).to_be_bytes();
            [red, green, blue]
        }),
        range: noted.get(index).and_then(|one| one.range),
    };
    // OME has one channel for all the samples of a pixel, so only our annotation can name each of those.
    let are_samples = !layout.axes.iter().any(|axis| axis.0 == 'C') && noted.len() > 1 && elements.len() == 1;
    layout.channels = if are_samples { noted.clone() } else { channels.iter().map(channel).collect() };
    layout.kept.ome = kept(pixels, &Vec::from_iter(channels.iter().filter_map(|&index| elements.get(index).copied())));
    layout.kept.of_pages.planes = match children(pixels, "Plane").collect::<Vec<_>>()[..] {
        // A lone plane with no time says no more than the origin does.
        [only] if !only.has_attribute("DeltaT") && !only.has_attribute("ExposureTime") => String::new(),
        ref all => all.iter().copied().map(xml::copy).collect(),
    };
    layout.unkept = unkept(root, pixels);

    for node in root.descendants().filter(|node| node.tag_name().name().starts_with("ModuloAlong")) {
        log::warn!(
            "the OME-XML folds another axis ({}) into {}, and the two are read as one; to keep them apart, split the \
             file with Bio-Formats",
            node.attribute("Type").unwrap_or("other").escape_debug(),
            node.tag_name().name().trim_start_matches("ModuloAlong")
        );
    }
}

fn read_geometry(layout: &mut Layout, pixels: Node) {
    let unit_of = |letter: char| pixels.attribute(format!("PhysicalSize{letter}Unit").as_str()).unwrap_or("µm");
    let size = |letter: char| convert(number(pixels, &format!("PhysicalSize{letter}"))?, unit_of(letter), unit_of('X'));
    let is_first = |plane: &Node| ["TheZ", "TheT"].iter().all(|key| number(*plane, key).unwrap_or(0) == 0);
    let plane = children(pixels, "Plane").find(is_first);
    let position = ['X', 'Y', 'Z'].map(|letter| {
        let unit = plane?.attribute(format!("Position{letter}Unit").as_str())?;
        convert(number(plane?, &format!("Position{letter}"))?, unit, unit_of('X'))
    });
    layout.origin = position[0].map(|_| position.map(|at| at.unwrap_or(0.0)));
    layout.frame_seconds =
        number(pixels, "TimeIncrement").and_then(|step| seconds(step, pixels.attribute("TimeIncrementUnit")));
    layout.spacing = ['Z', 'Y', 'X'].map(size);
    layout.unit = Some(unit_of('X').into());
}

/// Elements are copied only from the schema that is written, since earlier ones nest them in other ways.
fn is_current(node: Node) -> bool {
    node.tag_name().namespace() == Some(SCHEMA)
}

fn kept(pixels: Node, channels: &[Node]) -> OmeFields {
    let (root, image) = (pixels.document().root_element(), pixels.parent().unwrap_or(pixels));
    let copy_of = |parent: Node, names: &[&str]| -> String {
        let named = parent.children().filter(|node| is_current(*node) && names.contains(&node.tag_name().name()));
        named.map(xml::copy).collect()
    };
    let attributes = |node: Node, left_out: &[&str]| {
        let mut all = xml::attributes(node);
        all.retain(|(key, value)| !left_out.contains(&key.as_str()) && !mentions_a_person(value));
        all
    };
    let channel = |&node: &Node| Element {
        attributes: attributes(node, &["ID", "SamplesPerPixel"]),
        children: copy_of(node, &["LightSourceSettings", "DetectorSettings", "FilterSetRef", "LightPath"]),
    };
    let mut fields = OmeFields {
        names: Vec::new(),
        instruments: copy_of(root, &["Instrument"]),
        image: Element {
            attributes: attributes(image, &["ID"]),
            children: copy_of(image, &["AcquisitionDate", "InstrumentRef", "ObjectiveSettings", "ImagingEnvironment"]),
        },
        channels: channels.iter().map(channel).collect(),
    };
    let has_settings = |channel: &Element| channel.attributes.iter().any(|(key, _)| key != "Name" && key != "Color");
    let names = [
        (!fields.instruments.is_empty(), "description of the instrument"),
        (fields.channels.iter().any(has_settings), "channels' wavelengths and settings"),
        (fields.image.children.contains("<AcquisitionDate"), "date of acquisition"),
    ];
    fields.names = names.iter().filter(|name| name.0).map(|name| name.1.into()).collect();
    fields
}

fn unkept(root: Node, pixels: Node) -> Vec<String> {
    let mut annotations = children(root, "StructuredAnnotations").flat_map(|all| all.children());
    let others = [
        (annotations.any(|one| one.is_element() && one.attribute("Namespace") != Some(OUR_ANNOTATION)), "annotations"),
        (child(root, "ROI").is_some(), "regions of interest"),
        (child(root, "Plate").is_some(), "plate"),
        (child(root, "Experimenter").is_some(), "experimenter"),
        (child(root, "Instrument").is_some_and(|instrument| !is_current(instrument)), "instrument"),
        (pixels.parent().and_then(|image| child(image, "Description")?.text()).is_some(), "description"),
    ];
    others.iter().filter(|other| other.0).map(|other| format!("OME {}", other.1)).collect()
}
