//! What an agent says that it has used, which is at best a lower bound.

use ralph_core::agent::harness::Json;
use ralph_core::run::{Cost, Money, Tokens};

/// The `usage` of a prompt's response. Some agents sum the whole turn, and some give its last step.
pub(crate) fn tokens(usage: Json<'_>) -> Option<Tokens> {
    let names = [
        "inputTokens",
        "outputTokens",
        "thoughtTokens",
        "cachedReadTokens",
        "cachedWriteTokens",
        "totalTokens",
    ];
    let [input, output, thought, read, written, total] = usage.fields(names).map(Json::count);
    // Agents differ in whether the input includes the cache, and the output the thoughts. A part is
    // counted apart only if the total has room for it.
    let cached = read.saturating_add(written);
    let mut room = total.saturating_sub(input).saturating_sub(output);
    let mut uncached = input.saturating_sub(cached);
    if cached > input || room >= cached {
        uncached = input;
        room = room.saturating_sub(cached);
    }
    let tokens = Tokens::new(uncached, output.saturating_add(thought.min(room)));
    Some(tokens.with_cache(read, written)).filter(|tokens| tokens.total() > 0)
}

/// The `cost` of a `usage_update`. Zero stands for a model without prices, or a turn that was cut short.
pub(crate) fn cost(cost: Json<'_>) -> Option<Cost> {
    let [amount, currency] = cost.fields(["amount", "currency"]);
    let dollars = amount.number().filter(|amount| *amount > 0.0)?;
    currency.text().eq_ignore_ascii_case("USD").then(|| Cost::AtLeast(Money::usd(dollars)))
}
