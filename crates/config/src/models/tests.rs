use super::*;

#[test]
fn every_row_of_the_catalog_is_found_under_its_name() {
    let rows = catalog::TABLE.lines().filter(|line| !line.starts_with('#'));
    for (name, facts) in rows.map(|line| line.split_once('\t').unwrap()) {
        let info = ModelInfo::built_in(name);
        assert_eq!(catalog::parse(facts, &info).as_ref(), Some(&info), "{name}");
        assert!(info.efforts.iter().all(|effort| EFFORTS.contains(&effort.as_str())), "{name}");
    }
}

#[test]
fn a_model_is_the_same_under_each_gateways_name() {
    let opus = ModelInfo::built_in("claude-opus-5-6");
    assert_eq!((opus.context_window, opus.max_output), (Some(1_000_000), Some(128_000)));
    for name in [
        "Anthropic/Claude-Opus-5.6",
        "us.anthropic.claude-opus-5-6-20261201-v1:0",
        "claude-opus-5-6@20261201",
    ] {
        assert_eq!(ModelInfo::built_in(name), opus, "{name}");
    }
    assert_eq!(ModelInfo::built_in("gpt-5.5-2026-04-23"), ModelInfo::built_in("gpt-5.5"));
    assert!(opus.adaptive_thinking && !ModelInfo::built_in("claude-haiku-4-5").adaptive_thinking);
}

#[test]
fn an_unlisted_model_takes_after_its_family_and_has_no_price() {
    let next = ModelInfo::built_in("gpt-6.9-sol");
    assert_eq!((next.context_window, next.edit_tool), (Some(272_000), EditTool::FreeformPatch));
    assert_eq!(next.list_price, None);
    assert!(ModelInfo::built_in("o3-pro").images && !ModelInfo::built_in("o3-mini-2025-01-31").images);
    assert_eq!(ModelInfo::built_in("qwen9:7b").edit_tool, EditTool::Replace);
    assert_eq!(ModelInfo::built_in("unheard-of").reasoning, None);
    assert_eq!(ModelInfo::built_in("").context_window, None);
}

#[test]
fn a_request_carries_the_nearest_effort_that_the_model_has() {
    for (model, wanted, sent) in [
        ("gpt-6.2-sol", None, Some("medium")),
        ("gpt-6.2-sol", Some("ultra"), Some("max")),
        ("gpt-6.2-sol", Some("none"), Some("low")),
        ("gpt-5.5", Some("minimal"), Some("low")),
        ("gpt-5.5", Some("brand-new"), Some("brand-new")),
        ("gpt-4o", Some("high"), None),
        ("unheard-of", None, None),
        ("unheard-of", Some(ModelInfo::UNSET_EFFORT), None),
        ("unheard-of", Some("xhigh"), Some("xhigh")),
    ] {
        assert_eq!(ModelInfo::built_in(model).effort(wanted), sent, "{model} {wanted:?}");
    }
}

#[test]
fn cache_reads_writes_and_long_prompts_have_their_own_prices() {
    let list = ModelInfo::built_in("claude-haiku-5-5").list_price.unwrap();
    assert!(list.for_prompt(100_001).input > list.for_prompt(100_000).input);
    let price = Price { input: 4.0, cached_input: Some(0.5), cache_write: Some(5.0), output: 20.0 };
    let tokens = Tokens { input: 7_000_000, cached: 4_000_000, cache_write: 2_000_000, output: 1_000_000 };
    assert_eq!(price.cost(tokens), 4.0 + 2.0 + 10.0 + 20.0);
}

#[test]
fn configuration_extends_the_catalog_field_by_field() {
    let text = "gpt = { context_window = 1, price = { input = 2, output = 3 } }\ngpt-5.context_window = 9";
    let info = toml::from_str::<ModelTable>(text).unwrap().get("gpt-5.5");
    assert_eq!((info.context_window, info.window_is_configured, info.reasoning), (Some(9), true, Some(true)));
    assert_eq!(info.price, Some(Price { input: 2.0, cached_input: None, cache_write: None, output: 3.0 }));
}
