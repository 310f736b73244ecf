package scripted

import (
	"bytes"
	"encoding/base64"
	"errors"
	"image"
	_ "image/gif" // The vendor takes GIF, JPEG, PNG and WebP.
	_ "image/jpeg"
	"image/png"
	"sync"

	_ "golang.org/x/image/webp" // The standard library lacks this one.

	"github.com/subgate/subgate/agentstream"
)

const (
	maxImageBytes = 10 << 20
	maxEdge       = 8000
	// A request with more than manyImages images has a lower limit on the size of each.
	manyImages    = 20
	maxEdgeOfMany = 2000
)

// picture describes an image. Its media type is empty if the image can't be decoded.
type picture struct {
	mediaType     string
	width, height int
}

// pictures caches decoded images, since every later call of a conversation sends them again.
type pictures struct {
	known sync.Map // from digest to picture
}

func (p *pictures) inspect(encoded string) picture {
	key := digest{}.then([]byte(encoded))
	found, known := p.known.Load(key)
	if !known {
		found = decodePicture(encoded)
		p.known.Store(key, found)
	}
	return found.(picture)
}

func decodePicture(encoded string) picture {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return picture{}
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err == nil && max(config.Width, config.Height) <= maxEdge {
		_, _, err = image.Decode(bytes.NewReader(data))
	}
	// Real PNGs can have wrong checksums on optional chunks, which decoders other than Go's ignore.
	if config.Width == 0 || err != nil && !errors.Is(err, png.FormatError("invalid checksum")) {
		return picture{}
	}
	return picture{"image/" + format, config.Width, config.Height}
}

func (r *request) countImages() (count int) {
	for _, b := range r.everyBlock() {
		if b.Type == agentstream.BlockImage {
			count++
		}
	}
	return count
}

func checkMedia(r *request, pictures *pictures) *Breach {
	count := r.countImages()
	if limit := traitsOf(r.Model).maxImages(); count > limit {
		return breach(RuleImageCount, "Too much media: 0 document pages + %d images > %d", count, limit)
	}
	for path, b := range r.everyBlock() {
		var fault *Breach
		switch {
		case b.Source == nil:
		case b.Type == agentstream.BlockImage && b.Source.Type == "base64":
			fault = checkImage(path+".image.source.base64", b.Source, pictures.inspect(b.Source.Data), count)
		case b.Type == agentstream.BlockDocument:
			fault = checkDocument(path, b.Source)
		}
		if fault != nil {
			return fault
		}
	}
	return nil
}

func checkImage(path string, source *agentstream.Source, p picture, count int) *Breach {
	switch edge := max(p.width, p.height); {
	case len(source.Data) > maxImageBytes:
		return breach(RuleImage, "%s: image exceeds 10 MB maximum: %d bytes > %d bytes", path, len(source.Data), maxImageBytes)
	case p.mediaType == "":
		return breach(RuleImage, "%s.data: Could not process image", path)
	case p.mediaType != source.MediaType:
		return breach(RuleImage, "%s: The image was specified using the %s media type, but the image appears to be a %s image", path, source.MediaType, p.mediaType)
	case edge > maxEdge:
		return breach(RuleImage, "%s.data: At least one of the image dimensions exceed max allowed size: %d pixels", path, maxEdge)
	case edge > maxEdgeOfMany && count > manyImages:
		return breach(RuleImage, "%s.data: At least one of the image dimensions exceed max allowed size for many-image requests: %d pixels", path, maxEdgeOfMany)
	}
	return nil
}

func checkDocument(path string, source *agentstream.Source) *Breach {
	want := map[string]string{"base64": "application/pdf", "text": "text/plain"}[source.Type]
	if want != "" && source.MediaType != want {
		return breach(RuleDocument, "%s.document.source.%s.media_type: Input should be '%s'", path, source.Type, want)
	}
	if source.Type == "base64" {
		if data, err := base64.StdEncoding.DecodeString(source.Data); err != nil || !bytes.HasPrefix(data, []byte("%PDF-")) {
			return breach(RuleDocument, "%s.pdf.source.base64.data: The PDF specified was not valid.", path)
		}
	}
	return nil
}
