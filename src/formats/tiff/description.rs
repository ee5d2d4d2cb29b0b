//! Chooses the dialect of an output, and warns of what that loses.

use super::{directory::tag, entry::Entry, imagej, kept::TABLES, ome, output::Output, resolution, shaped};
use crate::{
    DType,
    error::{Result, advise},
    volume::Axes,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    ImageJ,
    Ome,
    /// tifffile's, which can hold any volume.
    Shaped,
}

impl Dialect {
    /// For a `.tif`. `is_large` says that the samples are too many for a classic TIFF.
    pub fn for_plain_name(output: &Output, is_large: bool) -> Self {
        // Only with no description of ImageJ's do ImageJ and other programs alike find the unit in the resolution tags.
        let is_told_by_tags = output.kept.pixel_size.is_some()
            && output.letters == "ZYX"
            && output.channels.is_empty()
            && output.kept.of_pages.blocks.is_empty()
            && output.origin().is_none();
        if imagej::write::can_hold(output) && (is_large || !is_told_by_tags) { Self::ImageJ } else { Self::Shaped }
    }

    /// The entries that only the first page has.
    pub fn first_entries(self, output: &Output) -> Result<Vec<Entry>> {
        let mut entries = match self {
            Self::ImageJ => imagej::write::entries(output),
            Self::Ome => vec![Entry::text(tag::DESCRIPTION, &ome::write::description(output)?)],
            Self::Shaped => vec![Entry::text(tag::DESCRIPTION, &shaped::write(output))],
        };
        entries.extend(output.kept.tags.iter().map(|(tag, text)| Entry::text(*tag, text)));
        Ok(entries)
    }

    pub fn resolution_entries(self, output: &Output) -> [Entry; 3] {
        match output.kept.pixel_size {
            Some(sides) if self == Self::ImageJ => resolution::entries_without_unit(sides),
            Some(sides) => resolution::entries_in_centimetres(sides),
            None => {
                let size =
                    |index: usize| output.header.spacing.iter().flatten().rev().nth(index).copied().unwrap_or(1.0);
                resolution::entries_without_unit([size(1), size(0)])
            }
        }
    }

    /// Names the fields of a TIFF input that this dialect, or an output with other pages, cannot hold.
    pub fn warn_of_dropped_fields(self, output: &Output) {
        let (kept, mut names) = (&output.kept, Vec::new());
        let (is_imagej, is_ome) = (self == Self::ImageJ, self == Self::Ome);
        names.extend(kept.notes_name().filter(|_| is_ome));
        let has_tables = is_imagej && kept.tables.len() == output.side('C');
        names.extend((!kept.tables.is_empty() && !has_tables).then(|| TABLES.into()));
        names.extend(kept.ome.names.iter().filter(|_| !is_ome).cloned());
        let written = match self {
            Self::ImageJ => Vec::from_iter(kept.of_pages.block_names()),
            Self::Ome => Vec::from_iter(kept.of_pages.planes_name()),
            Self::Shaped => Vec::new(),
        };
        names.extend(kept.of_pages_names.iter().filter(|name| !written.contains(name)).cloned());
        if !names.is_empty() {
            log::warn!(
                "the output cannot hold the {}; only a whole copy in the input's own kind of TIFF does",
                names.join(" or the ")
            );
        }
    }
}

/// For a `.tif` that does not have ImageJ's description, or is a BigTIFF.
pub(super) fn warn_of_imagej(output: &Output, is_big: bool) {
    let (header, dtype) = (output.header, output.header.dtype);
    let Ok(axes) = Axes::resolve(header.axes.as_ref(), &header.shape) else { return };
    let long = axes.as_str().chars().zip(&header.shape).filter(|axis| *axis.1 > 1);
    let letters: String = long.map(|axis| axis.0).collect();
    let is_rgb = output.samples == 3 && matches!(dtype, DType::U8 | DType::U16) && letters == "YXC";
    let fault = if is_big {
        "open a BigTIFF".into()
    } else if !imagej::write::reads(dtype) {
        format!("read the values of {dtype}")
    } else if !("ZYX".ends_with(&letters) || is_rgb) {
        format!("find the axes {axes}")
    } else if header.spacing.is_some() {
        "find the voxel size".into()
    } else if !output.channels.is_empty() {
        "find the channels' names and colours".into()
    } else {
        return;
    };
    if ome::write::type_name(dtype).is_some() {
        log::warn!("ImageJ will not {fault} in this TIFF; for Fiji and Bio-Formats, end the name in .ome.tif");
    } else {
        advise!(Warn, [dtype = "f32"], "ImageJ will not {fault}, which a .ome.tif cannot hold either; write floats");
    }
}
