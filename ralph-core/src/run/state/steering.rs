//! What the owner and the run have said to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::RunState;
use crate::run::message::{Kind, checked};
use crate::run::proof::VERIFICATION;
use crate::run::{Judgement, Message, MessageError, PlanProgress, Rollback, Snapshot};

/// Something that the agent or a gate has asked the owner.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// The question.
    pub text: String,
    /// The gate that asked, or `None` for the agent.
    pub gate: Option<String>,
    /// The owner's answer, or `None` while the question is open.
    pub answer: Option<String>,
    /// Counts the run's questions, from 0.
    pub(crate) number: usize,
    /// The tree that it was asked about.
    pub(crate) tree: Arc<str>,
    /// The plan items that were blocked together with asking it.
    pub(crate) blocked: Vec<String>,
}

impl Question {
    /// Whether it is an objection of the verification, which [`Message::grant`] settles. An answer sends the agent back to work.
    pub fn is_objection(&self) -> bool {
        self.gate.as_deref() == Some(VERIFICATION)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Steering {
    /// How many messages have been taken from the inbox.
    pub taken: u64,
    pub instructions: Vec<String>,
    /// How many of them an agent has had.
    pub instructions_shown: usize,
    /// The titles of the items that the owner has added.
    pub added: Vec<String>,
    pub questions: Vec<Question>,
    /// How many questions there have been. One that a gate no longer asks is dropped from the list.
    pub asked: usize,
    /// Set after a stop for a question, until the owner has done something.
    pub awaits_owner: bool,
    /// The rollback of each rejected attempt that has not been accepted.
    pub rejections: BTreeMap<u32, Rollback>,
    /// The attempt whose work is to be judged again without an agent, since the owner has accepted
    /// it or has answered a gate.
    pub to_rejudge: Option<u32>,
    /// What that found. The next agent hears of this, and not of the attempt's own judgement.
    pub rejudged: Option<Judgement>,
    /// What each gate last wanted the agent to know, in the order of their first words.
    pub advice: Vec<(String, String)>,
    /// Names for the objections to the work as it is now that the owner could accept.
    pub to_grant: Vec<String>,
    /// Those of all such objections so far. An agent has been told of each, or the owner was asked.
    pub raised: BTreeSet<String>,
    /// Those that the owner has accepted.
    pub granted: BTreeSet<String>,
}

impl Steering {
    /// Takes in the questions and the advice of a judgement of `snapshot`.
    pub fn add_judgement(&mut self, judgement: &Judgement, snapshot: &Snapshot) {
        let blocked =
            judgement.plan.as_ref().map(|plan| plan.newly_blocked.clone()).unwrap_or_default();
        if let Some(text) = &judgement.question {
            self.ask(None, text, snapshot, blocked);
        }
        if judgement.rejected {
            return;
        }
        if !judgement.gates.is_empty() {
            self.to_grant =
                judgement.gates.iter().flat_map(|report| report.to_grant.clone()).collect();
            self.raised.extend(self.to_grant.iter().cloned());
        }
        // A gate's question is about one tree, and is open only while the gate goes on asking it.
        self.questions.retain(|question| {
            let is_asked_again =
                |gate: &String| judgement.gates.iter().any(|report| report.name == *gate);
            let is_outdated = |gate| is_asked_again(gate) || question.tree != snapshot.tree;
            question.answer.is_some() || !question.gate.as_ref().is_some_and(is_outdated)
        });
        for report in &judgement.gates {
            if let Some(text) = &report.question {
                self.ask(Some(report.name.clone()), text, snapshot, Vec::new());
            }
            if report.advice.is_empty() {
                continue;
            }
            match self.advice.iter_mut().find(|(gate, _)| *gate == report.name) {
                Some((_, advice)) => advice.clone_from(&report.advice),
                None => self.advice.push((report.name.clone(), report.advice.clone())),
            }
        }
    }

    fn ask(&mut self, gate: Option<String>, text: &str, snapshot: &Snapshot, blocked: Vec<String>) {
        let mut open = self.questions.iter_mut().filter(|question| question.answer.is_none());
        if let Some(same) = open.find(|question| question.text == text && question.gate == gate) {
            return same.blocked.extend(blocked);
        }
        let (text, tree) = (text.to_owned(), Arc::clone(&snapshot.tree));
        self.questions.push(Question {
            text,
            gate,
            answer: None,
            number: self.asked,
            tree,
            blocked,
        });
        self.asked += 1;
    }

    /// The open questions among the first `asked`.
    pub fn answered_by(&self, asked: usize) -> impl Iterator<Item = &Question> {
        self.questions
            .iter()
            .filter(move |question| question.answer.is_none() && question.number < asked)
    }

    /// `last_attempt` is the number of the run's last attempt.
    pub fn take(&mut self, Message(kind): Message, plan: Option<&PlanProgress>, last_attempt: u32) {
        self.awaits_owner = false;
        match kind {
            Kind::Tell(text) => self.instructions.push(text),
            Kind::Add(title) => self.added.push(title),
            Kind::Drop(title) => {
                self.questions.retain(|question| {
                    question.answer.is_some() || question.blocked != [title.as_str()]
                });
                self.to_rejudge = Some(last_attempt);
            }
            Kind::Accept { attempt, .. } => {
                self.rejections.remove(&attempt);
                self.to_rejudge = Some(attempt);
            }
            Kind::Grant(names) => {
                self.granted.extend(names);
                self.questions
                    .retain(|question| question.answer.is_some() || !question.is_objection());
                self.to_rejudge = Some(last_attempt);
            }
            Kind::Answer { text, asked } => {
                let answered: Vec<usize> =
                    self.answered_by(asked).map(|question| question.number).collect();
                if answered.is_empty() {
                    let blocked =
                        plan.map(|plan| plan.blocked_items.join("; ")).unwrap_or_default();
                    let about = if blocked.is_empty() {
                        String::new()
                    } else {
                        format!("About {blocked}\n")
                    };
                    return self.instructions.push(about + &text);
                }
                let mut is_for_agent = false;
                for question in
                    self.questions.iter_mut().filter(|question| answered.contains(&question.number))
                {
                    question.answer = Some(text.clone());
                    is_for_agent |= question.gate.is_none() || question.is_objection();
                }
                self.to_rejudge = (!is_for_agent).then_some(last_attempt);
            }
        }
    }
}

impl Message {
    /// The answer to the questions that are open in `run`. It reopens the items that were blocked
    /// when they were asked. With no open question, it answers and reopens every blocked item.
    pub fn answer(run: &RunState, text: &str) -> Result<Self, MessageError> {
        let is_blocked = run.plan().is_some_and(|plan| plan.blocked > 0);
        let is_asked = run.open_questions().next().is_some();
        if !is_asked && !is_blocked {
            return Err(MessageError::NoQuestion);
        }
        Ok(Self(Kind::Answer {
            text: checked(text)?,
            asked: if is_asked { run.steering.asked } else { 0 },
        }))
    }

    /// Accepts the work of `run` despite the open objections, with no agent call. It covers the files and tests that
    /// those name, as they are now. With no objection, it answers yes to what a gate asks, such as whether a draft is approved.
    pub fn grant(run: &RunState) -> Result<Self, MessageError> {
        match &run.steering.to_grant[..] {
            [] if run.open_questions().any(|question| question.gate.is_some()) => {
                Self::answer(run, "approved")
            }
            [] => Err(MessageError::NoObjection),
            names => Ok(Self(Kind::Grant(names.to_vec()))),
        }
    }

    /// Overrules the rejection of an iteration of `run`. Its work comes back with no agent call, as
    /// the owner's own, unless later work has changed the same files.
    pub fn accept(run: &RunState, iteration: u32) -> Result<Self, MessageError> {
        let mut attempts =
            run.attempts().iter().rev().filter(|attempt| attempt.iteration == iteration);
        let rejected =
            attempts.find(|attempt| run.steering.rejections.contains_key(&attempt.number));
        let attempt = rejected.ok_or(MessageError::NotRejected(iteration))?.number;
        Ok(Self(Kind::Accept { attempt, iteration }))
    }
}
