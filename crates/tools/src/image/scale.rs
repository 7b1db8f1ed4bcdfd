//! Scales an image down to what every provider takes, so that its thread can also move between them.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Rgb, RgbImage};

use super::{Image, ImageError};

/// Claude refuses a longer side once a request has many images, and other models bill for the extra pixels.
const MAX_SIDE: u32 = 2000;
/// Claude's limit is 5 MiB of base64.
const MAX_SCALED_BYTES: usize = (5 << 20) / 4 * 3;
/// The most memory for the pixels of one image. A small file can claim any size.
const MAX_DECODED_BYTES: u64 = 256 << 20;
const JPEG_QUALITIES: [u8; 3] = [85, 60, 30];

impl Image {
    /// This image within the limits of every provider. One that is within them already keeps its bytes.
    /// Any other takes seconds and hundreds of megabytes at worst, so this is not for an async thread.
    pub fn scaled(self) -> Result<Self, ImageError> {
        let size = imagesize::blob_size(&self.bytes).map_err(|_| ImageError::Damaged)?;
        if size.width.max(size.height) <= MAX_SIDE as usize && self.bytes.len() <= MAX_SCALED_BYTES {
            return Ok(self);
        }
        let (pixels, orientation) = decode(&self.bytes)?;
        let mut pixels = shrink(pixels);
        pixels.apply_orientation(orientation);
        // A screenshot's text stays sharp as PNG.
        if self.mime != "image/jpeg" {
            let mut bytes = Vec::new();
            pixels.write_to(&mut Cursor::new(&mut bytes), ImageFormat::Png)?;
            if bytes.len() <= MAX_SCALED_BYTES {
                return Ok(Self { mime: "image/png", bytes });
            }
        }
        let opaque = on_white(pixels);
        for quality in JPEG_QUALITIES {
            let mut bytes = Vec::new();
            opaque.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, quality))?;
            if bytes.len() <= MAX_SCALED_BYTES {
                return Ok(Self { mime: "image/jpeg", bytes });
            }
        }
        Err(ImageError::TooLarge)
    }
}

fn decode(bytes: &[u8]) -> Result<(DynamicImage, Orientation), ImageError> {
    let reader = ImageReader::with_format(Cursor::new(bytes), image::guess_format(bytes)?);
    let mut decoder = reader.into_decoder()?;
    if decoder.total_bytes() > MAX_DECODED_BYTES {
        let (width, height) = decoder.dimensions();
        return Err(ImageError::TooManyPixels { width, height });
    }
    // A camera stores a photo on its side, with a note that the new file will not have.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

fn shrink(pixels: DynamicImage) -> DynamicImage {
    let side = pixels.width().max(pixels.height());
    if side <= MAX_SIDE {
        pixels
    } else if side < MAX_SIDE * 2 {
        pixels.resize(MAX_SIDE, MAX_SIDE, FilterType::CatmullRom)
    } else {
        // At this ratio averaging looks as good, and it needs no copy in floating point.
        pixels.thumbnail(MAX_SIDE, MAX_SIDE)
    }
}

/// JPEG has no transparency, and dark text on a transparent ground would vanish on black.
fn on_white(pixels: DynamicImage) -> RgbImage {
    if !pixels.color().has_alpha() {
        return pixels.into_rgb8();
    }
    let pixels = pixels.into_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|channel| ((channel * alpha + 255 * (255 - alpha)) / 255) as u8))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::from_bytes;

    fn encoded(pixels: impl Into<DynamicImage>, format: ImageFormat) -> Image {
        let mut bytes = Vec::new();
        pixels.into().write_to(&mut Cursor::new(&mut bytes), format).unwrap();
        from_bytes(bytes).unwrap()
    }

    fn size_of(image: &Image) -> (usize, usize) {
        imagesize::blob_size(&image.bytes).map(|size| (size.width, size.height)).unwrap()
    }

    #[test]
    fn a_long_side_is_scaled_in_each_format_and_a_small_image_is_untouched() {
        for (format, mime) in [
            (ImageFormat::Png, "image/png"),
            (ImageFormat::Jpeg, "image/jpeg"),
            (ImageFormat::Gif, "image/png"),
            (ImageFormat::WebP, "image/png"),
        ] {
            for (given, expected) in [((3000, 30), (2000, 20)), ((1, 9000), (1, 2000))] {
                let scaled = encoded(RgbImage::new(given.0, given.1), format).scaled().unwrap();
                assert_eq!((scaled.mime, size_of(&scaled)), (mime, expected));
            }
            let small = encoded(RgbImage::new(2000, 3), format);
            assert_eq!(small.clone().scaled().unwrap(), small);
        }
    }

    #[test]
    fn a_heavy_png_becomes_a_jpeg() {
        let mut state = 1u32;
        let noise = RgbImage::from_fn(1200, 1200, |_, _| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            Rgb([(state >> 24) as u8, (state >> 16) as u8, (state >> 8) as u8])
        });
        let scaled = encoded(noise, ImageFormat::Png).scaled().unwrap();
        assert_eq!((scaled.mime, size_of(&scaled)), ("image/jpeg", (1200, 1200)));
        assert!(scaled.bytes.len() <= MAX_SCALED_BYTES);
    }

    #[test]
    fn a_small_file_that_claims_a_vast_size_is_refused_before_it_is_decoded() {
        let mut gif = encoded(RgbImage::new(1, 1), ImageFormat::Gif);
        gif.bytes[6..10].fill(0xff);
        assert!(matches!(gif.scaled(), Err(ImageError::TooManyPixels { width: 65_535, .. })));
    }
}
