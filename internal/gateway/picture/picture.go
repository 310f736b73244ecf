// Package picture validates images, and scales them as a live engine would.
package picture

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // The vendor takes this format.
	"image/jpeg"
	_ "image/png" // The vendor takes this format.
	"io"
	"strings"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // The vendor takes this format.
	"golang.org/x/sync/semaphore"
)

const (
	// MaxChars is the length of the longest base64 text that a live engine sends for one image.
	MaxChars = 512_000 * 4 / 3
	// maxSide, in pixels, is the vendor's limit for a request with over 20 images. The engine applies it to every request.
	maxSide = 2000
	// maxPixels is the vendor's limit of 8,000 by 8,000.
	maxPixels = 8000 * 8000
)

// decoding limits the pixels that are being decoded at once to those of one image of the maximum size.
var decoding = semaphore.NewWeighted(maxPixels)

// Info holds the facts in an image's header.
type Info struct {
	MediaType     string
	Width, Height int
}

// Inspect reads the header of a base64-encoded image.
func Inspect(data string) (Info, error) {
	config, format, err := image.DecodeConfig(decodeBase64(data))
	switch {
	case err != nil || config.Width == 0 || config.Height == 0:
		return Info{}, errors.New("is not a PNG, JPEG, GIF or WebP image in base64")
	case int64(config.Width)*int64(config.Height) > maxPixels:
		return Info{}, fmt.Errorf("has %d by %d pixels, and the limit is %d million in all", config.Width, config.Height, maxPixels/1_000_000)
	default:
		return Info{"image/" + format, config.Width, config.Height}, nil
	}
}

// Fit returns an image that is within the engine's limits. That is the same image if possible, and otherwise a smaller JPEG.
func Fit(ctx context.Context, data string) (string, Info, error) {
	info, err := Inspect(data)
	if err != nil || len(data) <= MaxChars && max(info.Width, info.Height) <= maxSide {
		return data, info, err
	}
	pixels := int64(info.Width * info.Height)
	if err := decoding.Acquire(ctx, pixels); err != nil {
		return "", info, err
	}
	defer decoding.Release(pixels)
	original, _, err := image.Decode(decodeBase64(data))
	if err != nil {
		return "", info, fmt.Errorf("is damaged: %w", err)
	}
	for side := min(max(info.Width, info.Height), maxSide); ; side = side * 2 / 3 {
		scaled := scale(original, side)
		for _, quality := range []int{80, 50} {
			var encoded bytes.Buffer
			if err := errors.Join(ctx.Err(), jpeg.Encode(&encoded, scaled, &jpeg.Options{Quality: quality})); err != nil {
				return "", info, err
			}
			if base64.StdEncoding.EncodedLen(encoded.Len()) <= MaxChars {
				return base64.StdEncoding.EncodeToString(encoded.Bytes()), Info{"image/jpeg", scaled.Rect.Dx(), scaled.Rect.Dy()}, nil
			}
		}
	}
}

// scale resizes an image so that its longer side has the given length. It draws on white, because JPEG has no transparency.
func scale(original image.Image, side int) *image.RGBA {
	from := original.Bounds()
	longer := max(from.Dx(), from.Dy())
	scaled := image.NewRGBA(image.Rect(0, 0, max(1, from.Dx()*side/longer), max(1, from.Dy()*side/longer)))
	draw.Draw(scaled, scaled.Rect, image.White, image.Point{}, draw.Src)
	if side == longer {
		draw.Draw(scaled, scaled.Rect, original, from.Min, draw.Over)
	} else {
		draw.ApproxBiLinear.Scale(scaled, scaled.Rect, original, from, draw.Over, nil)
	}
	return scaled
}

func decodeBase64(data string) io.Reader {
	return base64.NewDecoder(base64.StdEncoding, strings.NewReader(data))
}
