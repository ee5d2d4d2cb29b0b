//! From a device's name to the hardware that it means.

use crate::{
    backend::{Candidate, DeviceInfo, DeviceKind, IN_BROWSER, cpu, wgpu::adapters},
    error::{Result, ensure, err},
};

/// Best first.
const APIS: [&str; 5] = ["cuda", "vulkan", "metal", "dx12", "gl"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DeviceName {
    Auto,
    All,
    Cpu,
    /// `family` is an API, `wgpu` or `gpu`.
    Named {
        family: &'static str,
        number: Option<usize>,
    },
}

impl DeviceName {
    pub fn parse_list(names: &str) -> Result<Vec<Self>> {
        let unknown = |name: &str| {
            let choices = "auto, cpu, gpu, all, wgpu, vulkan, metal, dx12, gl or cuda";
            err!(
                InvalidArgument,
                setting = device,
                "`{name}` names no device; use {choices}, with `:N` to pick one of several"
            )
        };
        names.split(',').map(|name| Self::parse(&name.trim().to_lowercase()).ok_or_else(|| unknown(name))).collect()
    }

    fn parse(name: &str) -> Option<Self> {
        let (family, number) = match name.split_once(':') {
            Some((family, number)) => (family, Some(number.parse().ok()?)),
            None => (name, None),
        };
        Some(match (family, number) {
            ("auto", None) => Self::Auto,
            ("all", None) => Self::All,
            ("cpu", None | Some(0)) => Self::Cpu,
            ("webgpu", _) if IN_BROWSER => Self::Named { family: "wgpu", number },
            _ => {
                Self::Named { family: APIS.into_iter().chain(["wgpu", "gpu"]).find(|&known| known == family)?, number }
            }
        })
    }
}

/// The devices of one API: at least one, or else the reason why there is none.
fn find(api: &'static str) -> Result<Vec<Candidate>> {
    match api {
        #[cfg(feature = "cuda")]
        "cuda" => crate::backend::cuda::cards::find(),
        #[cfg(not(feature = "cuda"))]
        "cuda" => Err(err!(DeviceUnavailable, "this build has no CUDA support (it needs the `cuda` feature)")),
        _ => adapters::find(api),
    }
}

fn find_in(apis: &[&'static str]) -> Vec<Candidate> {
    apis.iter().flat_map(|api| find(api).inspect_err(|error| log::debug!("{error}")).unwrap_or_default()).collect()
}

pub(super) fn everything() -> Vec<Candidate> {
    let mut candidates = find_in(&APIS);
    candidates.push(cpu::find(crate::backend::default_threads()));
    candidates
}

/// The real GPUs, best first, each as the APIs that reach it, best first.
pub(super) fn real_cards() -> Vec<Vec<Candidate>> {
    // GL is slow to start and names its cards loosely, so it only counts when nothing else is there.
    let (modern, gl) = APIS.split_at(APIS.len() - 1);
    let cards = group_by_card(find_in(modern));
    if cards.is_empty() { group_by_card(find_in(gl)) } else { cards }
}

/// The devices to try for one choice, best first. A driver is started only once its devices are reached.
pub(super) type Candidates = Box<dyn Iterator<Item = Candidate>>;

/// The real GPUs as one list, or only the ways to the one with this number.
///
/// The best API's discrete cards come first in [`real_cards`] whatever else there is, so they are offered
/// before any other API has been asked.
pub(super) fn gpus(number: Option<usize>) -> Candidates {
    let is_wanted = move |index: usize| number.is_none_or(|number| number == index);
    let mut first = find_in(&APIS[..1]);
    first.retain(|candidate| candidate.info.kind == DeviceKind::Discrete);
    let offered: Vec<String> = first.iter().map(|candidate| candidate.info.id.clone()).collect();
    let first =
        first.into_iter().enumerate().filter_map(move |(index, candidate)| is_wanted(index).then_some(candidate));

    let cards = std::iter::once_with(real_cards).flatten().enumerate();
    let rest = cards.filter_map(move |(index, card)| is_wanted(index).then_some(card)).flatten();
    Box::new(first.chain(rest.filter(move |candidate| !offered.contains(&candidate.info.id))))
}

fn group_by_card(candidates: Vec<Candidate>) -> Vec<Vec<Candidate>> {
    let same_card = |a: &DeviceInfo, b: &DeviceInfo| match (&a.bus, &b.bus) {
        (Some(a), Some(b)) => a == b,
        _ => a.name.eq_ignore_ascii_case(&b.name),
    };
    let mut cards: Vec<Vec<Candidate>> = Vec::new();
    for candidate in candidates.into_iter().filter(|candidate| candidate.info.kind != DeviceKind::Software) {
        let new = &candidate.info;
        let twin = cards
            .iter_mut()
            .find(|card| same_card(&card[0].info, new) && card.iter().all(|seen| seen.info.backend != new.backend));
        match twin {
            Some(card) => card.push(candidate),
            None => cards.push(vec![candidate]),
        }
    }
    cards.sort_by_key(|card| rank(&card[0]));
    cards
}

/// Ties keep the API's own order, in which the system or the user has put the preferred card first.
fn rank(candidate: &Candidate) -> u8 {
    candidate.info.kind as u8
}

/// The devices that a name could mean, best first: at least one.
pub(super) fn pick(family: &'static str, number: Option<usize>) -> Result<Candidates> {
    if family == "gpu" {
        let mut candidates = gpus(number).peekable();
        // Where there is none, the whole list gives the reason below.
        if candidates.peek().is_some() {
            return Ok(Box::new(candidates));
        }
    }
    let alone = |candidates: Vec<Candidate>| candidates.into_iter().map(|candidate| vec![candidate]).collect();
    let mut cards: Vec<Vec<Candidate>> = match family {
        "gpu" => real_cards(),
        "wgpu" => alone(find_in(&adapters::APIS)),
        api => alone(find(api)?),
    };
    ensure!(!cards.is_empty(), DeviceUnavailable, "no driver reports a GPU");
    if let Some(number) = number {
        ensure!(number < cards.len(), DeviceUnavailable, "the numbers here go from 0 to {}", cards.len() - 1);
        return Ok(Box::new(cards.swap_remove(number).into_iter()));
    }
    // A software adapter is no stand-in for a real card that is merely busy.
    cards.sort_by_key(|card| rank(&card[0]));
    let is_software = |card: &Vec<Candidate>| card[0].info.kind == DeviceKind::Software;
    let only_software = is_software(&cards[0]);
    Ok(Box::new(cards.into_iter().filter(move |card| is_software(card) == only_software).flatten()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(backend: &'static str, number: usize, name: &str, kind: DeviceKind, bus: Option<&str>) -> Candidate {
        let mut candidate = cpu::find(1);
        let (id, name, bus) = (format!("{backend}:{number}"), name.into(), bus.map(Into::into));
        candidate.info = DeviceInfo { id, name, backend, kind, bus, ..candidate.info };
        candidate
    }

    fn ids(candidates: Vec<Candidate>) -> Vec<String> {
        let join = |card: &Vec<Candidate>| card.iter().map(|api| api.info.id()).collect::<Vec<_>>().join("=");
        group_by_card(candidates).iter().map(join).collect()
    }

    #[test]
    fn a_card_seen_through_two_apis_counts_once_and_discrete_cards_come_first() {
        let found = vec![
            card("cuda", 0, "Big", DeviceKind::Discrete, Some("0000:02:00.0")),
            card("vulkan", 0, "Small", DeviceKind::Integrated, None),
            card("vulkan", 1, "Big", DeviceKind::Discrete, Some("0000:01:00.0")),
            card("vulkan", 2, "Big (other driver)", DeviceKind::Discrete, Some("0000:02:00.0")),
            card("vulkan", 3, "llvmpipe", DeviceKind::Software, None),
        ];
        assert_eq!(ids(found), ["cuda:0=vulkan:2", "vulkan:1", "vulkan:0"]);
    }

    #[test]
    fn identical_cards_with_no_address_pair_off_by_name() {
        let found = [("vulkan", 0), ("vulkan", 1), ("dx12", 0), ("dx12", 1)];
        let found = found.map(|(api, number)| card(api, number, "Big", DeviceKind::Discrete, None));
        assert_eq!(ids(found.into()), ["vulkan:0=dx12:0", "vulkan:1=dx12:1"]);
    }

    #[test]
    fn names_read_in_any_case_and_nonsense_is_refused() {
        let names_given = DeviceName::parse_list("CPU, Vulkan:1").unwrap();
        assert_eq!(names_given, [DeviceName::Cpu, DeviceName::Named { family: "vulkan", number: Some(1) }]);
        for name in ["", "tpu", "vulkan:", "vulkan:-1", "auto:0", "cpu,"] {
            assert!(DeviceName::parse_list(name).is_err(), "{name}");
        }
    }
}
