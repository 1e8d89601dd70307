//! A run's gates and detectors, each under a name that no other has.

use std::collections::BTreeSet;

use ralph_support::screen::Screen;

use crate::completion::CompletionDetector;
use crate::gate::{Gate, Role};
use crate::verify::{Start, Verification};

#[derive(Default)]
pub(crate) struct Roster {
    pub gates: Vec<Named<dyn Gate>>,
    pub detectors: Vec<Named<dyn CompletionDetector>>,
    pub verification: Option<Verification>,
    /// Set for a part of the work, if the run that it belongs to has a verification.
    pub is_verified_elsewhere: bool,
}

pub(crate) struct Named<T: ?Sized> {
    pub part: Box<T>,
    pub name: String,
    /// The name of its data in the journal.
    pub data_key: String,
}

impl Roster {
    pub fn add_gate(&mut self, gate: Box<dyn Gate>) {
        let name = unused_name(&self.gates, gate.name());
        self.gates.push(Named { part: gate, data_key: format!("gate:{name}"), name });
    }

    pub fn add_detector(&mut self, detector: Box<dyn CompletionDetector>) {
        // A plan may be added by more than one part.
        let files = detector.files();
        self.detectors.retain(|other| {
            files.is_empty() || other.name != detector.name() || other.part.files() != files
        });
        let name = unused_name(&self.detectors, detector.name());
        self.detectors.push(Named { part: detector, data_key: format!("detector:{name}"), name });
    }

    /// A gate is named by its command line, and must have the same name here as in the journal, which is masked.
    pub fn mask_names(&mut self, screen: &Screen) {
        for gate in &mut self.gates {
            gate.name = screen.mask(&gate.name).into();
            gate.data_key = screen.mask(&gate.data_key).into();
        }
    }

    /// Leaves only what judges a part of the work.
    pub fn keep_guards_and_checks(&mut self) {
        self.gates.retain(|gate| !matches!(gate.part.role(), Role::Review | Role::Final));
        self.detectors.clear();
        self.is_verified_elsewhere = self.verification.take().is_some();
    }

    pub fn gates_of(&self, role: Role) -> impl Iterator<Item = &Named<dyn Gate>> {
        self.gates.iter().filter(move |gate| gate.part.role() == role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.gates_of(role).next().is_some()
    }

    pub fn gate_names(&self) -> Vec<String> {
        self.gates.iter().map(|gate| gate.name.clone()).collect()
    }

    pub fn detector_names(&self) -> Vec<String> {
        self.detectors.iter().map(|detector| detector.name.clone()).collect()
    }

    /// Tells one set of gates and detectors from another. A baseline is good for one set only.
    pub fn data_keys(&self) -> Vec<String> {
        let gates = self
            .gates
            .iter()
            .map(|gate| gate.data_key.clone())
            .chain(self.verification.iter().map(|_| Start::KEY.into()));
        gates.chain(self.detectors.iter().map(|detector| detector.data_key.clone())).collect()
    }

    /// Whether `data_keys` are those of this set, in any order.
    pub fn is_same_as(&self, data_keys: &[String]) -> bool {
        BTreeSet::from_iter(&self.data_keys()) == BTreeSet::from_iter(data_keys)
    }
}

/// `wanted`, or if that is taken `wanted (2)`, and so on.
fn unused_name<T: ?Sized>(others: &[Named<T>], wanted: &str) -> String {
    let mut name = wanted.to_owned();
    let mut count: usize = 1;
    while others.iter().any(|other| other.name == name) {
        count += 1;
        name = format!("{wanted} ({count})");
    }
    name
}
