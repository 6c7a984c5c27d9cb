//! Files as people save and mistype them.

use std::fs;

use onceward_config::{ConfigError, File, List};

#[derive(Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Sample {
    secrets: List,
    concurrency: Option<u32>,
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Sample, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.toml");
    fs::write(&path, bytes).unwrap();
    File::read(&path)?.parse()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn windows_forms_read_like_the_clean_one() {
    let clean = parse("secrets = [\"é\"]\n");
    assert!(clean.is_ok());
    assert_eq!(parse("\u{feff}secrets = [\"é\"]\r\n"), clean);
    assert_eq!(parse(utf16("secrets = [\"é\"]\r\n")), clean);
    assert_eq!(parse("secrets = \"é\""), clean);
    assert!(parse(b"secrets = \"\xe9\"").unwrap_err().message.contains("save it as UTF-8"));
}

#[test]
fn errors_give_the_line_and_the_mend_and_never_the_value() {
    for (text, place, mend) in [
        ("\n\nsecret = \"hunter2\"", ":3:1", "did you mean `secrets`?"),
        ("secrets = []\ncolour = \"hunter2\"", ":2:1", "use one of: secrets, concurrency"),
        ("secrets = []\nconcurrency = \"hunter2\"", ":2:15", "a whole number, without quotes"),
        ("secrets = hunter2", ":1:11", "text in quotes"),
        ("secrets = “hunter2”", ":1:11", "curly quotes"),
        ("concurrency = 1", ":1:1", "`secrets` is missing"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.place.ends_with(&format!("sample.toml{place}")), "{error}");
        assert!(error.message.contains(mend) && !error.message.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_secret_file_is_found_beside_the_file_and_trimmed() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sample.toml"), "").unwrap();
    let file = File::read(&folder.path().join("sample.toml")).unwrap();
    for saved in [b"hunter2\n".to_vec(), "\u{feff}hunter2\r\n".into(), utf16("hunter2\r\n")] {
        fs::write(folder.path().join("key"), saved).unwrap();
        assert_eq!(file.resolve("file:key").unwrap(), "hunter2");
    }
    fs::write(folder.path().join("key"), "\n").unwrap();
    assert!(file.resolve("file:key").unwrap_err().contains("is empty"));
    for slip in ["$SECRET", "${APP_SECRET}", "%SECRET%", "ENV:SECRET"] {
        assert!(file.resolve(slip).unwrap_err().contains("env:NAME"), "{slip}");
    }
    assert!(!file.resolve("env:whsec_pasted_by_mistake").unwrap_err().contains("pasted"));
    assert!(file.resolve("env:ONCEWARD_NEVER_SET").unwrap_err().contains("ONCEWARD_NEVER_SET is not set"));
}
