//! The difference between two JSON values.
//!
//! A plan's guard remembers every item after every iteration. Journalling that whole each time would
//! make the journal grow with the square of the plan, so only what changed is written.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How to get a new value from an old one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delta {
    /// The new value, whole.
    Set(Value),
    /// The member of an object is gone.
    Remove,
    /// The members of an object that changed. The others stay.
    Object(BTreeMap<String, Delta>),
    /// The new array, piece by piece.
    Array(Vec<Piece>),
}

/// Some elements of a new array.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    /// The old array's elements from the first index up to, and not including, the second.
    Keep(usize, usize),
    /// One new element.
    Insert(Value),
}

impl Delta {
    /// The change from `old` to `new`.
    pub fn between(old: &Value, new: &Value) -> Self {
        match (old, new) {
            (Value::Object(old), Value::Object(new)) => Self::Object(changed_members(old, new)),
            (Value::Array(old), Value::Array(new)) => Self::Array(pieces(old, new)),
            _ => Self::Set(new.clone()),
        }
    }

    /// Returns `None` if this delta was not made from `old`.
    pub fn apply(self, old: Value) -> Option<Value> {
        match (self, old) {
            (Self::Set(new), _) => Some(new),
            (Self::Object(changes), Value::Object(mut members)) => {
                for (name, change) in changes {
                    let old_member = members.remove(&name).unwrap_or_default();
                    if change != Self::Remove {
                        members.insert(name, change.apply(old_member)?);
                    }
                }
                Some(Value::Object(members))
            }
            (Self::Array(pieces), Value::Array(old)) => {
                let mut unused: Vec<Option<Value>> = old.into_iter().map(Some).collect();
                let mut new = Vec::with_capacity(unused.len());
                for piece in pieces {
                    match piece {
                        Piece::Insert(value) => new.push(value),
                        Piece::Keep(start, end) => {
                            for element in unused.get_mut(start..end)? {
                                new.push(element.take()?);
                            }
                        }
                    }
                }
                Some(Value::Array(new))
            }
            _ => None,
        }
    }
}

fn changed_members(old: &Map<String, Value>, new: &Map<String, Value>) -> BTreeMap<String, Delta> {
    let mut changes = BTreeMap::new();
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        changes.insert(name.clone(), Delta::Remove);
    }
    for (name, new_member) in new {
        let old_member = old.get(name);
        if old_member != Some(new_member) {
            let change = Delta::between(old_member.unwrap_or(&Value::Null), new_member);
            changes.insert(name.clone(), change);
        }
    }
    changes
}

/// Looks each new element up among the old ones, which takes linear time and also finds moves.
fn pieces(old: &[Value], new: &[Value]) -> Vec<Piece> {
    let mut indexes: HashMap<&Value, VecDeque<usize>> = HashMap::new();
    for (index, element) in old.iter().enumerate() {
        indexes.entry(element).or_default().push_back(index);
    }
    let mut pieces = Vec::new();
    for element in new {
        let old_index = indexes.get_mut(element).and_then(VecDeque::pop_front);
        match (old_index, pieces.last_mut()) {
            (Some(index), Some(Piece::Keep(_, end))) if *end == index => *end += 1,
            (Some(index), _) => pieces.push(Piece::Keep(index, index + 1)),
            (None, _) => pieces.push(Piece::Insert(element.clone())),
        }
    }
    pieces
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn applying_a_delta_gives_the_new_value() {
        let values = [
            json!(null),
            json!([]),
            json!([1, 2, 2, 3]),
            json!([3, 2, 1, 2, 2]),
            json!({}),
            json!({"items": [1, 2], "pruned": null}),
            json!({"items": [2, {"a": 1}], "other": {"deep": true}}),
        ];
        for old in &values {
            for new in &values {
                assert_eq!(Delta::between(old, new).apply(old.clone()).as_ref(), Some(new));
            }
        }
    }

    #[test]
    fn unchanged_elements_are_named_by_their_range() {
        let delta = Delta::between(&json!([0, 1, 2, 3, 4]), &json!([1, 2, "x", 4, 5]));
        assert_eq!(
            serde_json::to_value(delta).unwrap(),
            json!({"array": [{"keep": [1, 3]}, {"insert": "x"}, {"keep": [4, 5]}, {"insert": 5}]})
        );
    }

    #[test]
    fn a_delta_of_another_value_does_not_apply() {
        let keep = |start, end| Piece::Keep(start, end);
        for pieces in [vec![keep(0, 3)], vec![keep(2, 1)], vec![keep(0, 2), keep(1, 2)]] {
            assert_eq!(Delta::Array(pieces).apply(json!([1, 2])), None);
        }
        assert_eq!(Delta::Object(BTreeMap::new()).apply(json!([])), None);
    }
}
