//! Images for the model, checked before they enter a thread, where a bad one would fail every request.

mod scale;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use imagesize::ImageType;
use threadkeep_sandbox::Policy;

/// The most that is read of one image, before it is scaled.
const MAX_BYTES: usize = 20_000_000;

/// The bytes of an image in a format that models read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Judged by the content, whatever the file's name or the URL says.
    pub mime: &'static str,
    pub bytes: Vec<u8>,
}

/// Why an image cannot be shown to a model.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("cannot read the image {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("the image is over {} MB; scale it down or save it as JPEG", MAX_BYTES / 1_000_000)]
    TooLarge,
    #[error("the image has too many pixels ({width} by {height}); scale it down or crop it")]
    TooManyPixels { width: u32, height: u32 },
    #[error("the image is damaged: {0}")]
    Undecodable(#[from] image::ImageError),
    #[error("the image is not PNG, JPEG, GIF or WebP; convert it to one of those")]
    Format,
    #[error("the image is damaged: its header gives no size")]
    Damaged,
    #[error("the image's URL is not of the form data:image/png;base64,DATA")]
    DataUrl,
}

impl Image {
    pub fn data_url(&self) -> String {
        let mut url = format!("data:{};base64,", self.mime);
        STANDARD.encode_string(&self.bytes, &mut url);
        url
    }
}

/// Reads an image that the policy lets the agent see. A relative path starts at the policy's folder.
pub fn load(path: &Path, policy: &Policy) -> Result<Image, ImageError> {
    let mut bytes = Vec::new();
    policy
        .open_read(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| ImageError::Read { path: path.to_owned(), error })?;
    from_bytes(bytes)
}

pub fn from_data_url(url: &str) -> Result<Image, ImageError> {
    let (header, data) = url.split_once(',').ok_or(ImageError::DataUrl)?;
    let header = header.to_ascii_lowercase();
    if !(header.starts_with("data:") && header.ends_with(";base64")) {
        return Err(ImageError::DataUrl);
    }
    if data.len() > 2 * MAX_BYTES {
        return Err(ImageError::TooLarge);
    }
    // The `base64` program wraps its output.
    let data: String = data.split_ascii_whitespace().collect();
    from_bytes(STANDARD.decode(data).map_err(|_| ImageError::DataUrl)?)
}

pub fn from_bytes(bytes: Vec<u8>) -> Result<Image, ImageError> {
    if bytes.len() > MAX_BYTES {
        return Err(ImageError::TooLarge);
    }
    let mime = match imagesize::image_type(&bytes) {
        Ok(ImageType::Png) => "image/png",
        Ok(ImageType::Jpeg) => "image/jpeg",
        Ok(ImageType::Gif) => "image/gif",
        Ok(ImageType::Webp) => "image/webp",
        _ => return Err(ImageError::Format),
    };
    match imagesize::blob_size(&bytes) {
        Ok(size) if size.width > 0 && size.height > 0 => Ok(Image { mime, bytes }),
        _ => Err(ImageError::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use threadkeep_sandbox::PolicySpec;

    use super::*;

    const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x02\0\0\0\x03\x08\x02\0\0\0";

    #[test]
    fn the_content_decides_the_type() {
        let jpeg = b"\xff\xd8\xff\xc0\0\x11\x08\0\x03\0\x02\x03\x01\x22\0";
        let gif = b"GIF89a\x02\0\x03\0\x80\0\0";
        let webp = b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x01\0\0\x02\0\0";
        for (bytes, mime) in
            [(PNG, "image/png"), (jpeg, "image/jpeg"), (gif, "image/gif"), (webp, "image/webp")]
        {
            let image =
                from_data_url(&format!("DATA:image/other;base64,{}\n", STANDARD.encode(bytes))).unwrap();
            assert_eq!(image, Image { mime, bytes: bytes.to_vec() });
            assert_eq!(from_data_url(&image.data_url()).unwrap(), image);
        }
    }

    #[test]
    fn what_a_provider_would_reject_is_refused() {
        assert!(matches!(from_bytes(b"<svg xmlns='x'></svg>".to_vec()), Err(ImageError::Format)));
        assert!(matches!(from_bytes(Vec::new()), Err(ImageError::Format)));
        assert!(matches!(from_bytes(PNG[..18].to_vec()), Err(ImageError::Damaged)));
        assert!(matches!(from_bytes([PNG, &vec![0; MAX_BYTES]].concat()), Err(ImageError::TooLarge)));
        for url in ["cat.png", "data:image/png,raw", "data:image/png;base64,***"] {
            assert!(matches!(from_data_url(url), Err(ImageError::DataUrl)), "{url}");
        }
    }

    #[test]
    fn a_hidden_image_is_not_read_through_a_link() {
        let dir = tempfile::tempdir().unwrap();
        let (cwd, secret) = (dir.path().to_owned(), dir.path().join("secret.png"));
        fs::write(cwd.join("plain.jpg"), PNG).unwrap();
        fs::write(&secret, PNG).unwrap();
        std::os::unix::fs::symlink(&secret, cwd.join("link.png")).unwrap();
        let agent_home = cwd.join("home");
        let policy = Policy::new(PolicySpec { cwd, agent_home, hide: vec![secret], ..Default::default() });

        assert_eq!(load(Path::new("plain.jpg"), &policy).unwrap().mime, "image/png");
        assert!(
            load(Path::new("link.png"), &policy).unwrap_err().to_string().contains("the sandbox hides it")
        );
    }
}
