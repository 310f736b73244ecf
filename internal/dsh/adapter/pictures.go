package adapter

import (
	"context"
	"errors"
	"slices"

	"github.com/subgate/subgate/internal/dsh/tickets"
)

// The budget for the images of one request. In base64, and with the text around them,
// they stay under the vendor's 32 MB and its 100 images.
const (
	maxPictureBytes = 18_000_000
	maxPictures     = 80
)

var (
	errOverBudget = errors.New("newer images have taken its place; read it again if you need it")
	errOffloaded  = errors.New("DSH has taken it out of the context")
)

// picture is an image in base64, or the reason why it is left out. The zero value is one not yet read.
type picture struct {
	data    string
	leftOut error
}

// loadPictures reads the history's images that fit the budget, and releases the others.
// It reports whether it left out one that it had read before.
func (a *Adapter) loadPictures(ctx context.Context, history []message) (dropped bool, err error) {
	var images []*block
	for _, m := range history {
		images = appendImages(images, m.Content)
	}
	images = slices.DeleteFunc(images, func(b *block) bool {
		unfit := b.Attachment.Check()
		if b.Offloaded {
			unfit = errOffloaded
		}
		if unfit != nil {
			b.picture = picture{leftOut: unfit}
		}
		return unfit != nil
	})
	oldest := firstWithinBudget(images)
	for _, b := range images[:oldest] {
		dropped = dropped || b.picture.data != ""
		b.picture = picture{leftOut: errOverBudget}
	}
	for _, b := range images[oldest:] {
		if b.picture != (picture{}) && !errors.Is(b.picture.leftOut, errOverBudget) {
			continue
		}
		data, err := b.Attachment.Load(func(ref tickets.ImageRef) (tickets.StoredImage, error) {
			return methodReadImage.Call(ctx, a.host.Conn, ref)
		})
		if ctx.Err() != nil {
			return dropped, ctx.Err() // An image that a cancellation kept from loading must not stay left out.
		}
		b.picture = picture{data, err}
	}
	return dropped, nil
}

func appendImages(images []*block, blocks []block) []*block {
	for i := range blocks {
		if blocks[i].Type == blockImage {
			images = append(images, &blocks[i])
		}
		images = appendImages(images, blocks[i].Content)
	}
	return images
}

// firstWithinBudget returns how many of the oldest images are left out. Each time that the budget
// is passed, half of it is freed. The start of the history, and so the prompt cache, then stays
// as it is for many images, and the same history gives the same answer after a restart.
func firstWithinBudget(images []*block) (oldest int) {
	var size int
	for newest, b := range images {
		size += b.Attachment.Bytes
		if size <= maxPictureBytes && newest-oldest < maxPictures {
			continue
		}
		for oldest < newest && (size > maxPictureBytes/2 || newest-oldest >= maxPictures/2) {
			size -= images[oldest].Attachment.Bytes
			oldest++
		}
	}
	return oldest
}
