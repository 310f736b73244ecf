package tickets

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/subgate/subgate/agentstream"
)

const (
	maxImageSide  = 8000
	maxImageBytes = 7_500_000
)

// ImageRef names an image in the platform's attachment store, which is the only
// place that an image comes from: a path or URL in a tool's result stays text.
type ImageRef struct {
	ID        string `json:"attachmentId"`
	MediaType string `json:"mediaType"`
	Bytes     int    `json:"bytes"`
	Width     int    `json:"width"`
	Height    int    `json:"height"`
}

// TypeScript gives the plugin's name for the type.
func (ImageRef) TypeScript() string { return "dsh-attachment.ImageAttachmentRef" }

// StoredImage is what the store holds for a reference.
type StoredImage struct {
	Ref ImageRef `json:"ref"`
	// Data is in base64.
	Data string `json:"data"`
}

// Check fails if the model can't take such an image.
func (r ImageRef) Check() error {
	switch {
	case !slices.Contains(agentstream.ImageTypes(), r.MediaType):
		return fmt.Errorf("its type is %.40q, and not PNG, JPEG, WebP or GIF", r.MediaType)
	case min(r.Width, r.Height) < 1 || max(r.Width, r.Height) > maxImageSide:
		return fmt.Errorf("it is %d by %d px, and a side must be from 1 to %d", r.Width, r.Height, maxImageSide)
	case r.Bytes < 1 || r.Bytes > maxImageBytes:
		return fmt.Errorf("it has %d bytes, and must have from 1 to %d", r.Bytes, maxImageBytes)
	}
	return nil
}

// Load returns the image in base64, as read finds it in the store. It fails if
// [ImageRef.Check] does, or if the store holds something else.
func (r ImageRef) Load(read func(ImageRef) (StoredImage, error)) (string, error) {
	if err := r.Check(); err != nil {
		return "", err
	}
	stored, err := read(r)
	if err != nil {
		return "", fmt.Errorf("the attachment store can't read it: %w", err)
	}
	length := base64.RawStdEncoding.DecodedLen(len(strings.TrimRight(stored.Data, "=")))
	if stored.Ref != r || length != r.Bytes {
		return "", fmt.Errorf("the store holds %d bytes as %+v, which doesn't match the reference %+v", length, stored.Ref, r)
	}
	return stored.Data, nil
}
