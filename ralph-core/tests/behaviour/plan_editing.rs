//! Changing one item of a plan, and no other byte.

use ralph_core::plan::{ItemStatus, Plan};

#[test]
fn an_item_is_added_after_the_last_in_the_plans_own_layout() {
    for (before, after) in [
        ("", "- [ ] New\n"),
        ("- [x] A", "- [x] A\n- [ ] New\n"),
        ("- [ ] New\n", "- [ ] New\n"),
        (
            "# P\r\n- [x] A\r\n  - why\r\n\r\n## Notes\r\n",
            "# P\r\n- [x] A\r\n  - why\r\n- [ ] New\r\n\r\n## Notes\r\n",
        ),
        (
            r#"{"userStories": [{"id": "US-009", "title": "A", "passes": true}]}"#,
            "{\"userStories\": [{\"id\": \"US-009\", \"title\": \"A\", \"passes\": true},\n\
             {\"id\": \"US-010\", \"title\": \"New\", \"passes\": false}]}",
        ),
        (
            "{\"title\": \"A\", \"status\": \"closed\"}\n{\"title\": \"B\", \"status\": \"closed\"}\n",
            "{\"title\": \"A\", \"status\": \"closed\"}\n{\"title\": \"B\", \"status\": \"closed\"}\n\
             {\"title\": \"New\", \"status\": \"open\"}\n",
        ),
    ] {
        assert_eq!(Plan::file("plan").with_item(before, "New").unwrap(), after);
    }
}

#[test]
fn a_title_stays_text() {
    let plan = Plan::file("plan");
    for before in ["- [x] A\n", r#"[{"title": "A", "passes": true}]"#] {
        for title in [r#"Say "}], hi" \ 日本語"#, "[x] Looks done"] {
            let items = plan.parse(&plan.with_item(before, title).unwrap()).unwrap().items;
            assert_eq!(
                (items.len(), &*items[1].title, items[1].status),
                (2, title, ItemStatus::Open)
            );
        }
    }
}

#[test]
fn only_the_item_that_is_meant_is_ticked() {
    for (before, after) in [
        ("- [ ] Same\r\n* [ ] Same  \r\n", "- [ ] Same\r\n* [x] Same  \r\n"),
        (
            r#"[{"passes": false, "title": "A"}, /* why */ {"passes": false, "title": "B"}]"#,
            r#"[{"passes": false, "title": "A"}, /* why */ {"passes": true, "title": "B"}]"#,
        ),
    ] {
        assert_eq!(Plan::file("plan").with_status(before, 1, ItemStatus::Done).unwrap(), after);
    }
    assert!(Plan::file("plan").with_status("- [ ] A", 1, ItemStatus::Done).is_err());
}
