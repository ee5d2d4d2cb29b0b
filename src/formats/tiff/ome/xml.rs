//! Helpers for reading and writing XML. Namespaces are ignored, since each version of OME's schema has its own.

use std::str::FromStr;

use roxmltree::Node;

pub(super) const SCHEMA: &str = "http://www.openmicroscopy.org/Schemas/OME/2016-06";

pub(super) fn children<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> impl Iterator<Item = Node<'a, 'i>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

pub(super) fn child<'a, 'i>(node: Node<'a, 'i>, name: &'static str) -> Option<Node<'a, 'i>> {
    children(node, name).next()
}

pub(super) fn number<T: FromStr>(node: Node, attribute: &str) -> Option<T> {
    node.attribute(attribute)?.trim().parse().ok()
}

/// The `Pixels` of each image.
pub(super) fn all_pixels<'a, 'i>(root: Node<'a, 'i>) -> impl Iterator<Item = Node<'a, 'i>> {
    children(root, "Image").filter_map(|image| child(image, "Pixels"))
}

/// In ASCII, as TIFF text must be. A character that XML cannot hold becomes a space.
pub(super) fn escape(text: &str) -> String {
    let escape = |letter: char| match letter {
        '<' | '>' | '&' | '"' | '\t' | '\n' | '\r' | '\u{7f}'..='\u{fffd}' | '\u{10000}'.. => {
            format!("&#{};", letter as u32)
        }
        ' '..='~' => letter.into(),
        _ => " ".into(),
    };
    text.chars().map(escape).collect()
}

/// `inner` is XML already.
pub(super) fn element(name: &str, attributes: &[(String, String)], inner: &str) -> String {
    let attributes: String = attributes.iter().map(|(key, value)| format!(r#" {key}="{}""#, escape(value))).collect();
    if inner.is_empty() { format!("<{name}{attributes}/>") } else { format!("<{name}{attributes}>{inner}</{name}>") }
}

pub(super) fn attributes(node: Node) -> Vec<(String, String)> {
    let plain = node.attributes().filter(|attribute| attribute.namespace().is_none());
    plain.map(|attribute| (attribute.name().into(), attribute.value().into())).collect()
}

/// An element as text, less its references to annotations, which are not copied.
pub(super) fn copy(node: Node) -> String {
    const MAX_DEPTH: usize = 16;
    match node.tag_name().name() {
        _ if node.is_text() => escape(node.text().unwrap_or_default().trim()),
        _ if !node.is_element() || node.ancestors().nth(MAX_DEPTH).is_some() => String::new(),
        "AnnotationRef" | "MicrobeamManipulationRef" | "HashSHA1" => String::new(),
        name => element(name, &attributes(node), &String::from_iter(node.children().map(copy))),
    }
}
