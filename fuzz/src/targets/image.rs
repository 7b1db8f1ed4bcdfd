//! An image, as bytes and as a data URL. What is taken survives being a URL, and scaled it is within the providers'
//! limits and is of the type that it claims.

use threadkeep_tools::image::{from_bytes, from_data_url};

const MAX_SIDE: usize = 2000;
/// The decoders are not optimized here, and a long, thin image takes the same path as a large one.
const MAX_DECODED_PIXELS: usize = 20_000;

pub fn run(input: &[u8]) {
    let read = from_bytes(input.to_vec()).or_else(|_| from_data_url(&String::from_utf8_lossy(input)));
    let Ok(image) = read else { return };
    assert!(from_data_url(&image.data_url()).unwrap() == image);

    let size = imagesize::blob_size(&image.bytes).unwrap();
    let fits = size.width.max(size.height) <= MAX_SIDE;
    if !fits && size.width.saturating_mul(size.height) > MAX_DECODED_PIXELS {
        return;
    }
    let Ok(scaled) = image.clone().scaled() else { return assert!(!fits, "a small image is refused") };
    assert!(!fits || scaled == image, "a small image is changed");
    let size = imagesize::blob_size(&scaled.bytes).unwrap();
    assert!(size.width.max(size.height) <= MAX_SIDE, "{size:?}");
    assert_eq!(from_bytes(scaled.bytes).unwrap().mime, scaled.mime);
}
