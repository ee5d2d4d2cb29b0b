//! What an input says beside its samples and its geometry, and an output's format has no place for.

use super::{
    channel::Channel,
    format::Format,
    header::{Extras, Header},
};

/// In words that follow "the".
pub(super) fn dropped_by(format: Format, header: &Header) -> Vec<String> {
    let Extras { channels, is_inverted, levels, own_fields, unkept, frame_seconds, .. } = &header.extras;
    let has_display = matches!(format, Format::Tiff | Format::Slices | Format::OmeZarr);
    // Slices all have the same header.
    let shows_channels = has_display && !(format == Format::Slices && header.channel_axis() == Some(0));
    let lacks = |has: fn(&Channel) -> bool| !shows_channels && channels.iter().any(has);
    let is_bare = matches!(format, Format::Npy | Format::Raw | Format::Png | Format::PngSlices);
    let general = [
        (lacks(|channel| channel.name.is_some()), "channel names"),
        (lacks(|channel| channel.colour.is_some()), "channel colours"),
        (lacks(|channel| channel.range.is_some()), "display ranges"),
        (*is_inverted && !has_display, "inverted greys, so it will show as a negative"),
        (*levels > Some(1) && format != Format::OmeZarr, "coarser levels of the pyramid, which .ome.zarr would have"),
        (is_bare && frame_seconds.is_some() && header.axes().is_some_and(|axes| axes.contains('T')), "time step"),
    ];
    let own = own_fields.iter().filter(|own| family(own.format) != family(format)).flat_map(|own| &own.names);
    let general = general.into_iter().filter(|(is_dropped, _)| *is_dropped).map(|(_, name)| name.to_owned());
    own.chain(unkept).cloned().chain(general).collect()
}

/// Formats that hold each other's own fields.
fn family(format: Format) -> Format {
    match format {
        Format::Slices => Format::Tiff,
        Format::Nexus => Format::Hdf5,
        Format::OmeZarr => Format::Zarr,
        other => other,
    }
}
