use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use threadkeep_config::{Config, Env};
use threadkeep_sandbox::{Policy, PolicySpec};

use super::*;

fn find(variables: &[(&str, &str)], files: &[(&str, &str)]) -> Secrets {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let spec = PolicySpec {
        cwd: folder.path().into(),
        agent_home: folder.path().join("home"),
        ..Default::default()
    };
    let env: Env = variables.iter().copied().collect();
    SecretFinder::default().refresh(&Config::default(), &env, &Policy::new(spec))
}

#[test]
fn an_env_file_is_shown_without_its_secrets_however_it_is_written() {
    let lines = [
        ("\u{feff}A_KEY=abc123def456\r", "\u{feff}A_KEY=[masked:A_KEY]\r"),
        ("export B_TOKEN = \"b 1\\\"2345678\" # mine", "export B_TOKEN = \"[masked:B_TOKEN]\" # mine"),
        (
            "export M=1 M_KEY=m88888888 N_KEY='n99999999'",
            "export M=1 M_KEY=[masked:M_KEY] N_KEY='[masked:N_KEY]'",
        ),
        ("c_secret=C0000000 # old", "c_secret=[masked:c_secret] # old"),
        ("# D_KEY=d11111111", "# D_KEY=[masked:D_KEY]"),
        (
            "E_KEY='-----BEGIN-----\nAAAA1111\nBBBB2222'",
            "E_KEY='-----BEGIN-----\n[masked:E_KEY]\n[masked:E_KEY]'",
        ),
        ("F_KEY=\"-----BEGIN-----\\nCCCC3333\\n\"", "F_KEY=\"-----BEGIN-----\\n[masked:F_KEY]\\n\""),
        ("DB=postgres://app:s3cr3t-pw@db/app", "DB=postgres://app:[masked:DB]@db/app"),
        ("DEV=postgres://app:app@db/app", "DEV=postgres://app:[masked:DEV]@db/app"),
        ("DB_PASSWORD=postgres", "DB_PASSWORD=[masked:DB_PASSWORD]"),
        ("G_PASSWORD = swordfish", "G_PASSWORD = [masked:G_PASSWORD]"),
        ("declare -x H_KEY=h22222222\t# mine", "declare -x H_KEY=[masked:H_KEY]\t# mine"),
        ("DIR=\"C:\\\"\nI_KEY=i33333333\nJ=\"j\"", "DIR=\"C:\\\"\nI_KEY=[masked:I_KEY]\nJ=\"j\""),
        (
            "K_KEY=-----BEGIN PRIVATE KEY----- KKKK4444 -----END PRIVATE KEY-----",
            "K_KEY=-----BEGIN PRIVATE KEY----- [masked:K_KEY] -----END PRIVATE KEY-----",
        ),
        ("L_KEY=Ll55\\nLl66", "L_KEY=[masked:L_KEY]"),
        (
            "MQ=amqp://a:first-pw-1@x/,amqp://b:other-pw-2@y/",
            "MQ=amqp://a:[masked:MQ]@x/,amqp://b:[masked:MQ]@y/",
        ),
        ("FEED=https://me:pw@x/?token=n77777777", "FEED=[masked:FEED]"),
        (
            "REPO=https://ghp_0123456789012345678901234567:x-oauth-basic@x/",
            "REPO=https://[masked:REPO]:[masked:REPO]@x/",
        ),
    ];
    let file: Vec<_> = lines.iter().map(|(line, _)| *line).collect();
    let secrets = find(&[], &[("apps/api/.env.local", &file.join("\n"))]);
    for (line, masked) in lines {
        assert_eq!(secrets.mask(line), masked);
    }
}

#[test]
fn a_remotes_address_is_shown_without_its_token() {
    let file = |password: &str, token: &str| {
        format!("url = https://me:{password}@a/r\nurl = https://{token}@b/r\nurl = https://team@c/r\n")
    };
    let settings = file("glpat-0123456789", "ghp_012345678901234567890123456789012345");
    let secrets = find(&[], &[(".git/config", &settings)]);
    assert_eq!(secrets.mask(&settings), file("[masked:GIT_REMOTE]", "[masked:GIT_REMOTE]"));
}

#[test]
fn a_long_value_is_masked_to_its_end() {
    let value: String = (1000..5000).map(|number| number.to_string()).collect();
    let secrets = find(&[("STORE_KEY", &value)], &[]);
    assert_eq!(secrets.mask(&value), "[masked:STORE_KEY][masked:STORE_KEY]");
}

#[test]
fn a_reference_to_another_variable_stays_readable() {
    let file = "DB=postgres://${DB_USER}:${DB_PASSWORD}@db/app\nAPP_KEY=$VAULT_APP_KEY\n";
    assert_eq!(find(&[], &[(".env", file)]).mask(file), file);
}

#[test]
fn what_only_looks_secret_stays_readable() {
    let file = "PORT=30000000\nAUTH_ENABLED=true\nMAX_TOKENS=128000\nAUTH_URL=https://login.example/v2\nTLS_KEY=./key1.pem\n";
    let template = "API_KEY=put-your-key-here-1\n";
    let secrets = find(
        &[("DB_PASSWORD", "postgres"), ("KEYMAP", "us-intl-2")],
        &[(".env", file), (".env.example", template)],
    );
    for text in [file, template, "import postgres", "us-intl-2"] {
        assert_eq!(secrets.mask(text), text);
    }
}

#[test]
fn a_mask_is_recognised_when_it_comes_back() {
    let secrets = find(&[("GH_TOKEN", "ghp_12345678")], &[]);
    assert_eq!(secrets.mask("a ghp_12345678."), "a [masked:GH_TOKEN].");
    assert_eq!(secrets.repeated_mask("x=[masked:OTHER] y=[masked:GH_TOKEN]"), Some("[masked:GH_TOKEN]"));
    assert_eq!(secrets.repeated_mask("[masked:OTHER]"), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_text_is_masked_alike_wherever_it_is_cut(
        texts in prop::collection::vec("[abé]{2,4}", 1..4),
        pieces in prop::collection::vec("[abé\n]{0,5}", 0..12),
    ) {
        let secrets = Secrets::new(&texts.into_iter().map(|text| (text.clone(), text.len().to_string())).collect());
        let mut masker = StreamMasker::new(secrets.clone());
        let streamed: String = pieces.iter().map(|piece| masker.push(piece, false)).collect();
        prop_assert_eq!(streamed + &masker.push("", true), secrets.mask(&pieces.concat()).into_owned());
    }
}
