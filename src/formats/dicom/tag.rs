//! The elements that are kept, and the sequences that they are looked for in.

macro_rules! tags {
    ($($name:ident = $number:literal $kind:ident,)+) => {
        $(pub const $name: u32 = $number;)+

        /// The standard's kind for an element that is kept, which many files leave unsaid.
        pub fn kind(tag: u32) -> Option<&'static [u8]> {
            match tag {
                $($name => Some(stringify!($kind).as_bytes()),)+
                _ => None,
            }
        }
    };
}

// Only the place in the file is kept of those marked OB, which may be long.
tags! {
    TRANSFER_SYNTAX = 0x0002_0010 UI,
    IMAGE_TYPE = 0x0008_0008 CS,
    INSTANCE_UID = 0x0008_0018 UI,
    ACQUISITION_DATE = 0x0008_0022 DA,
    CONTENT_DATE = 0x0008_0023 DA,
    ACQUISITION_DATE_TIME = 0x0008_002a DT,
    ACQUISITION_TIME = 0x0008_0032 TM,
    CONTENT_TIME = 0x0008_0033 TM,
    MODALITY = 0x0008_0060 CS,
    SERIES_DESCRIPTION = 0x0008_103e LO,
    FRAME_TYPE = 0x0008_9007 CS,
    COMPLEX_COMPONENT = 0x0008_9208 CS,
    THICKNESS = 0x0018_0050 DS,
    REPETITION_TIME = 0x0018_0080 DS,
    ECHO_TIME = 0x0018_0081 DS,
    INVERSION_TIME = 0x0018_0082 DS,
    ECHO_NUMBER = 0x0018_0086 IS,
    SLICE_SPACING = 0x0018_0088 DS,
    TRIGGER_TIME = 0x0018_1060 DS,
    FRAME_TIME = 0x0018_1063 DS,
    FRAME_TIMES = 0x0018_1065 DS,
    IMAGER_SPACING = 0x0018_1164 DS,
    KERNEL = 0x0018_1210 SH,
    FLIP_ANGLE = 0x0018_1314 DS,
    SCANNED_SPACING = 0x0018_2010 DS,
    ULTRASOUND_STEP = 0x0018_602c FD,
    FRAME_ACQUISITION_DATE_TIME = 0x0018_9074 DT,
    INVERSION_TIMES = 0x0018_9079 FD,
    EFFECTIVE_ECHO_TIME = 0x0018_9082 FD,
    B_VALUE = 0x0018_9087 FD,
    GRADIENT = 0x0018_9089 FD,
    FRAME_REFERENCE_DATE_TIME = 0x0018_9151 DT,
    SPIN_LABELLING = 0x0018_9257 CS,
    MOSAIC_SLICES = 0x0019_100a US,
    SERIES_UID = 0x0020_000e UI,
    SERIES_NUMBER = 0x0020_0011 IS,
    ACQUISITION_NUMBER = 0x0020_0012 IS,
    INSTANCE_NUMBER = 0x0020_0013 IS,
    POSITION = 0x0020_0032 DS,
    ORIENTATION = 0x0020_0037 DS,
    TEMPORAL_POSITION = 0x0020_0100 IS,
    TEMPORAL_RESOLUTION = 0x0020_0110 DS,
    STACK = 0x0020_9056 SH,
    IN_STACK_POSITION = 0x0020_9057 UL,
    TEMPORAL_INDEX = 0x0020_9128 UL,
    CARDIAC_DELAY = 0x0020_9153 FD,
    FRAME_ACQUISITION_NUMBER = 0x0020_9156 US,
    DIMENSION_INDICES = 0x0020_9157 UL,
    CARDIAC_PERCENTAGE = 0x0020_9241 FL,
    RESPIRATORY_PERCENTAGE = 0x0020_9245 FL,
    RESPIRATORY_DELAY = 0x0020_9255 FD,
    VOLUME_POSITION = 0x0020_9301 FD,
    VOLUME_ORIENTATION = 0x0020_9302 FD,
    TIME_OFFSET = 0x0020_930d FD,
    SAMPLES = 0x0028_0002 US,
    PHOTOMETRIC = 0x0028_0004 CS,
    PLANAR = 0x0028_0006 US,
    FRAMES = 0x0028_0008 IS,
    ROWS = 0x0028_0010 US,
    COLUMNS = 0x0028_0011 US,
    PIXEL_SPACING = 0x0028_0030 DS,
    ASPECT_RATIO = 0x0028_0034 IS,
    BITS_ALLOCATED = 0x0028_0100 US,
    BITS_STORED = 0x0028_0101 US,
    HIGH_BIT = 0x0028_0102 US,
    SIGNED = 0x0028_0103 US,
    INTERCEPT = 0x0028_1052 DS,
    SLOPE = 0x0028_1053 DS,
    TABLE_DESCRIPTOR = 0x0028_3002 US,
    TABLE_DATA = 0x0028_3006 OB,
    SIEMENS_HEADER = 0x0029_1010 OB,
    MOVED_SIEMENS_HEADER = 0x0029_1110 OB,
    REAL_INTERCEPT = 0x0040_9224 FD,
    REAL_SLOPE = 0x0040_9225 FD,
    SLIDE_COLUMNS = 0x0048_0006 UL,
    ENERGY_WINDOWS = 0x0054_0010 US,
    DETECTORS = 0x0054_0020 US,
    PHASES = 0x0054_0030 US,
    ROTATIONS = 0x0054_0050 US,
    HEARTBEAT_INTERVALS = 0x0054_0060 US,
    TIME_SLOTS = 0x0054_0070 US,
    SLICES = 0x0054_0080 US,
    VIEWS = 0x0054_0090 US,
    TIME_SLICES = 0x0054_0100 US,
    FRAME_REFERENCE_TIME = 0x0054_1300 DS,
    IMAGE_INDEX = 0x0054_1330 US,
    SEGMENT = 0x0062_000b US,
    PRESENTATION_SHAPE = 0x2050_0020 CS,
    PORTAL_SPACING = 0x3002_0011 DS,
    FRAME_OFFSETS = 0x3004_000c DS,
    DOSE_SCALING = 0x3004_000e DS,
}

pub const SHARED_GROUPS: u32 = 0x5200_9229;
pub const FRAME_GROUPS: u32 = 0x5200_9230;
/// The sequences, within those two, whose elements count as the frame's own.
pub const GROUPS: [u32; 22] = [
    0x0018_9076, // diffusion gradient
    0x0018_9112, // MR timing
    0x0018_9114, // MR echo
    0x0018_9115, // MR modifier
    0x0018_9117, // MR diffusion
    0x0018_9118, // cardiac synchronisation
    0x0018_9226, // MR frame type
    0x0018_9251, // arterial spin labelling
    0x0018_9314, // CT reconstruction
    0x0018_9329, // CT frame type
    0x0020_9111, // frame content
    0x0020_9113, // plane position
    0x0020_9116, // plane orientation
    0x0020_9170, // shared elements of converted classic files
    0x0020_9171, // each frame's elements of converted classic files
    0x0020_9253, // respiratory synchronisation
    0x0020_930e, // plane position in a volume
    0x0020_930f, // plane orientation in a volume
    0x0020_9310, // temporal position
    0x0028_9110, // pixel measures
    0x0028_9145, // pixel value transformation
    0x0062_000a, // segment identification
];

pub const ULTRASOUND_REGIONS: u32 = 0x0018_6011;
pub const MODALITY_TABLES: u32 = 0x0028_3000;
pub const REAL_WORLD_MAPS: u32 = 0x0040_9096;
pub const DETECTOR_DETAILS: u32 = 0x0054_0022;
pub const GATE_DETAILS: u32 = 0x0054_0062;
pub const GATED_DATA: u32 = 0x0054_0063;
/// The sequences whose items are kept apart.
pub const LISTS: [u32; 6] =
    [ULTRASOUND_REGIONS, MODALITY_TABLES, REAL_WORLD_MAPS, DETECTOR_DETAILS, GATE_DETAILS, GATED_DATA];
