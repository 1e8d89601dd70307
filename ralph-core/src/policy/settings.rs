//! What the built-in policies share to journal and check their settings.

pub(super) fn to_json(policy: &impl serde::Serialize) -> serde_json::Value {
    serde_json::to_value(policy).unwrap_or_default()
}

pub(super) fn above_zero(is_zero: bool, what: &str) -> Result<(), String> {
    if is_zero {
        Err(format!("{what} must be above zero; raise it, or leave it out"))
    } else {
        Ok(())
    }
}
