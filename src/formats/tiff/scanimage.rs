//! ScanImage: the microscope's settings, as lines of MATLAB, say in what order the frames were recorded.

use std::collections::HashMap;

use super::{
    directory::{Directory, tag, text_of},
    layout::{Layout, Volume},
    page::Form,
    place::Place,
};
use crate::{
    error::{Result, advise, ensure},
    formats::Channel,
};

/// Since 2016 this follows the BigTIFF header, before a version and the length of the settings.
const MAGIC: u64 = 0x0703_0301;
const PREFIXES: [&str; 6] = ["scanimage.SI.", "scanimage.SI4.", "scanimage.SI5.", "SI.", "SI4.", "state."];

/// Each setting has had several names, which are given newest first.
pub(super) struct Settings {
    values: HashMap<String, String>,
    /// How many frames were recorded before this file's first.
    frames_before: usize,
}

impl Settings {
    /// `None` unless ScanImage wrote the file, and ImageJ's description has not been put over it.
    pub fn read(directory: &Directory, description: &str) -> Option<Self> {
        let in_header = match directory.file.longs(16, 4).as_deref() {
            Ok(&[MAGIC, _, length, _]) => text_of(directory.file.bytes(32, length).unwrap_or_default()),
            _ => directory.text(tag::SOFTWARE),
        };
        let (mut values, mut frames_before) = (HashMap::new(), 0);
        let lines = in_header.split(['\n', '\r']).chain(description.split(['\n', '\r']));
        for (key, value) in lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim(), value.trim()))
        {
            if let Some(name) = PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)) {
                values.insert(name.into(), value.into());
            } else if key == "frameNumberAcquisition" {
                frames_before = value.parse::<usize>().map_or(0, |number| number.saturating_sub(1));
            }
        }
        let is_known =
            |name: &String| name.starts_with(['h', 'V']) || name.starts_with("acq") || name == "channelsSave";
        (values.keys().any(is_known) && !description.starts_with("ImageJ=")).then_some(Self { values, frames_before })
    }

    fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.values.get(*name)).map(|text| text.trim_matches('\''))
    }

    /// The numbers of a matrix, row by row.
    fn numbers(&self, names: &[&str]) -> Vec<f64> {
        let words = self.text(names).unwrap_or_default().split(['[', ']', '{', '}', ';', ',', ' ']);
        words.filter_map(|word| word.parse().ok()).collect()
    }

    /// The first of these that is a finite number.
    fn number(&self, names: &[&str]) -> Option<f64> {
        names.iter().find_map(|name| self.numbers(&[name]).first().copied().filter(|number| number.is_finite()))
    }

    fn count(&self, names: &[&str]) -> Option<usize> {
        self.number(names).filter(|count| (1.0..=f64::from(u32::MAX)).contains(count)).map(|count| count as usize)
    }

    fn is_on(&self, names: &[&str]) -> Option<bool> {
        self.text(names).map(|text| matches!(text, "true" | "1"))
    }

    /// The numbers of the channels that were saved, from 1.
    fn saved_channels(&self) -> Vec<usize> {
        let listed = self.numbers(&["hChannels.channelSave", "channelsSave"]);
        match self.count(&["acq.numberOfChannelsSave"]) {
            _ if !listed.is_empty() => listed.iter().map(|&number| number as usize).collect(),
            count => (1..=count.unwrap_or(1).min(64)).collect(),
        }
    }

    /// How many frames were averaged into each that was saved.
    fn averaged(&self) -> usize {
        self.count(&["hScan2D.logAverageFactor", "acqNumAveragedFrames", "acq.numAvgFramesSave"]).unwrap_or(1)
    }

    /// The frames that end each volume of a fast stack, while the focus returns.
    fn flyback_frames(&self) -> usize {
        let with = self.count(&["hStackManager.numFramesPerVolumeWithFlyback"]);
        if let (Some(with), Some(without)) = (with, self.count(&["hStackManager.numFramesPerVolume"])) {
            return with.saturating_sub(without);
        }
        let is_marked = self.is_on(&["hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames"]) != Some(false);
        self.count(&["hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames"]).filter(|_| is_marked).unwrap_or(0)
    }
}

/// The frames of one volume: several for each slice in turn, and then those of the flyback.
struct Cycle {
    slices: usize,
    repeats: usize,
    flyback: usize,
}

impl Cycle {
    fn new(settings: &Settings, frames: usize) -> Self {
        let repeats = settings.count(&["hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames"]);
        let repeats = repeats.map(|repeats| (repeats / settings.averaged()).max(1));
        let names =
            ["hStackManager.actualNumSlices", "hStackManager.numSlices", "stackNumSlices", "acq.numberOfZSlices"];
        let slices = settings.count(&names).or(repeats.map(|repeats| frames / repeats)).unwrap_or(1);
        if slices <= 1 || settings.is_on(&["hStackManager.enable"]) == Some(false) {
            return Self { slices: 1, repeats: 1, flyback: 0 };
        }
        let (mode, is_fast) =
            (settings.text(&["hStackManager.stackMode"]), settings.is_on(&["hFastZ.enable", "fastZEnable"]));
        match (mode, is_fast) {
            (Some("fast"), _) => Self { slices, repeats: repeats.unwrap_or(1), flyback: settings.flyback_frames() },
            (None, Some(true)) => Self { slices, repeats: 1, flyback: settings.flyback_frames() },
            _ => Self { slices, repeats: repeats.unwrap_or(1), flyback: 0 },
        }
    }

    fn imaged(&self) -> usize {
        self.slices.saturating_mul(self.repeats)
    }

    fn period(&self) -> usize {
        self.imaged().saturating_add(self.flyback)
    }
}

pub(super) fn read(settings: &Settings, all: &[Place], form: Form) -> Result<Volume> {
    let saved = settings.saved_channels();
    let frames: Vec<&[Place]> = all.chunks_exact(saved.len()).collect();
    let mut cycle = Cycle::new(settings, frames.len());
    let period = cycle.period();
    // A long recording is split over files, and not between volumes.
    let skipped = (period - settings.frames_before / settings.averaged() % period) % period;
    let mut rest = frames.get(skipped..).unwrap_or_default();
    if rest.len() < cycle.imaged() {
        // There is less than one volume, so its whole slices are all that there is to read.
        rest = frames.get(skipped % cycle.repeats..).unwrap_or_default();
        cycle.slices = cycle.slices.min(rest.len() / cycle.repeats);
        rest = &rest[..cycle.imaged()];
    }
    ensure!(
        !rest.is_empty(),
        InvalidData,
        "it is a ScanImage recording of {} channels and {} frames a slice, and its {} pages make no whole slice; \
         convert it to OME-TIFF",
        saved.len(),
        cycle.repeats,
        all.len()
    );
    let Cycle { slices, repeats, flyback } = cycle;
    let volumes = (rest.len() - cycle.imaged()) / period + 1;
    let used = (volumes * cycle.period()).min(rest.len()) * saved.len();
    if used < all.len() {
        log::warn!("{} of ScanImage's {} pages make no whole volume, and are left out", all.len() - used, all.len());
    }

    // A single stack keeps the file's order. Several have their repeats among the time points.
    let (time, depth) = (('T', volumes * repeats), ('Z', slices));
    let frame_at = |index: usize| match volumes {
        1 => index,
        _ => index / slices / repeats * period + index % slices * repeats + index / slices % repeats,
    };
    let outer = if volumes == 1 { [depth, time] } else { [time, depth] };
    let places = (0..volumes * slices * repeats).flat_map(|index| rest[frame_at(index)]).cloned().collect();
    let layout = Layout::of_pages(form, outer.into_iter().chain([('C', saved.len())]));
    let mut layout = layout.in_micrometres(voxel_size(settings, form, slices));
    layout.frame_seconds = frame_seconds(settings, slices, repeats).filter(|_| time.1 > 1);
    layout.channels = channels(settings, &saved);
    layout.unkept.push("ScanImage's acquisition settings".into());
    layout.unkept.extend((flyback > 0).then(|| "flyback frames".into()));
    Ok(Volume { places, layout })
}

fn voxel_size(settings: &Settings, form: Form, slices: usize) -> [Option<f64>; 3] {
    if settings.is_on(&["hRoiManager.mroiEnable"]) == Some(true) {
        advise!(
            Warn,
            [region, spacing],
            "ScanImage recorded several regions, which lie one above the other on each page and are taken as one \
             image of cubes; to keep them apart, denoise each by itself"
        );
        return [None; 3];
    }
    let mut depths = settings.numbers(&["hStackManager.zs"]);
    depths.dedup();
    let steps: Vec<f64> = depths.windows(2).take(slices - 1).map(|pair| pair[1] - pair[0]).collect();
    let names =
        ["hStackManager.actualStackZStepSize", "hStackManager.stackZStepSize", "stackZStepSize", "acq.zStepSize"];
    let step = match steps[..] {
        [] => settings.number(&names).filter(|_| slices > 1),
        [first, ..] => steps.iter().all(|step| (step / first - 1.0).abs() < 0.05).then_some(first),
    };
    // The corners of the field of view go round from the top left.
    let [height, width] = match settings.numbers(&["hRoiManager.imagingFovUm"])[..] {
        [x0, y0, x1, y1, x2, y2, _, _] => {
            [(x2 - x1).hypot(y2 - y1) / form.height as f64, (x1 - x0).hypot(y1 - y0) / form.width as f64].map(Some)
        }
        _ => [None; 2],
    };
    [step, height, width]
}

fn frame_seconds(settings: &Settings, slices: usize, repeats: usize) -> Option<f64> {
    match (slices, repeats) {
        (1, _) => {
            let rate = settings.number(&["hRoiManager.scanFrameRate", "scanFrameRate", "acq.frameRate"])?;
            Some(settings.averaged() as f64 / rate)
        }
        (_, 1) => settings.number(&["hRoiManager.scanVolumeRate"]).map(f64::recip),
        _ => None,
    }
}

fn channels(settings: &Settings, saved: &[usize]) -> Vec<Channel> {
    // These are lists of quoted words, with one for each of the microscope's channels.
    let word = |name: &str, index: usize| settings.values.get(name)?.split('\'').skip(1).step_by(2).nth(index);
    let ranges = settings.numbers(&["hChannels.channelLUT"]);
    let channel = |index: usize| Channel {
        name: word("hChannels.channelName", index).map(Into::into),
        colour: match word("hChannels.channelMergeColor", index) {
            Some("red") => Some([255, 0, 0]),
            Some("green") => Some([0, 255, 0]),
            Some("blue") => Some([0, 0, 255]),
            _ => None,
        },
        range: ranges.as_chunks().0.get(index).copied().filter(|[low, high]| low < high && (high - low).is_finite()),
    };
    saved.iter().map(|number| channel(number.saturating_sub(1))).collect()
}
