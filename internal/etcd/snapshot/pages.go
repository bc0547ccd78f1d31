package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
)

// bbolt trusts its pages: its cursor takes a damaged one for the end of the data, and follows a cycle
// until memory runs out. Tx.Check recurses in the same way, so the tree is checked here first.

// The layout of bbolt's file format 2, which has the byte order of the machine.
const (
	pageHeaderBytes  = 16
	pageElementBytes = 16
	branchPageFlag   = 0x01
	leafPageFlag     = 0x02
	bucketLeafFlag   = 0x01
	// A bucket's value is its root page and a sequence. Root 0 means that its one page follows inline.
	bucketHeaderBytes = 16
	// A meta page's checksum follows this many bytes after the page's header.
	metaBytes = 56
	// maxDepth is far more than the four or five levels of the largest database.
	maxDepth    = 32
	maxKeyBytes = 32768
	// readAheadBytes is the usual size of a page.
	readAheadBytes = 4096
)

// pageChecker reads a page at a time, and each page once.
type pageChecker struct {
	file      io.ReaderAt
	pageBytes int64
	// used has an entry for each page below the high-water mark.
	used []bool
	// buffered is the part of the file that was read last, from the offset bufferedAt.
	buffered   []byte
	bufferedAt int64
}

// page is a branch or a leaf, between two offsets in the file.
type page struct {
	id         uint64
	start, end int64
}

type pageElement struct {
	key []byte
	// child is set in a branch.
	child uint64
	// bucket is the place of the value, if a leaf's element is a bucket.
	bucket *page
}

// checkPages returns an error unless the pages below root form one well-ordered tree.
func checkPages(ctx context.Context, file io.ReaderAt, pageBytes int, databaseBytes int64, root uint64) error {
	if pageBytes < sectorBytes {
		return errDamaged
	}
	c := &pageChecker{file: file, pageBytes: int64(pageBytes), used: make([]bool, databaseBytes/int64(pageBytes))}
	// With a damaged meta page bbolt falls back to the other one, and so to older data.
	for id := range uint64(2) {
		if err := c.checkMeta(id); err != nil {
			return err
		}
	}
	return c.checkTree(ctx, root, nil, nil, 0)
}

func damagedPage(id uint64, what string) error {
	return fmt.Errorf("it is damaged: page %d %s", id, what)
}

// read reads ahead, so that a page's header, table and keys cost one system call and not one each.
func (c *pageChecker) read(offset, size int64) ([]byte, error) {
	if offset < c.bufferedAt || offset+size > c.bufferedAt+int64(len(c.buffered)) {
		wanted := int(max(size, readAheadBytes))
		buffer := slices.Grow(c.buffered[:0], wanted)[:wanted]
		n, err := c.file.ReadAt(buffer, offset)
		c.buffered, c.bufferedAt = buffer[:n], offset
		if int64(n) < size {
			return nil, err
		}
	}
	return bytes.Clone(c.buffered[offset-c.bufferedAt:][:size]), nil
}

func (c *pageChecker) checkMeta(id uint64) error {
	meta, err := c.read(int64(id)*c.pageBytes+pageHeaderBytes, metaBytes+8)
	if err != nil {
		return err
	}
	sum := fnv.New64a()
	_, _ = sum.Write(meta[:metaBytes]) // A hash never fails.
	if sum.Sum64() != binary.NativeEndian.Uint64(meta[metaBytes:]) {
		return damagedPage(id, "fails its checksum")
	}
	return nil
}

// checkTree wants every key to be from first, and below limit. Either may be nil.
func (c *pageChecker) checkTree(ctx context.Context, id uint64, first, limit []byte, depth int) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	p, err := c.claim(id)
	if err != nil {
		return err
	}
	return c.checkPage(ctx, p, first, limit, depth)
}

// claim marks a page and its overflow as used.
func (c *pageChecker) claim(id uint64) (page, error) {
	if id < 2 || id >= uint64(len(c.used)) {
		return page{}, damagedPage(id, "is outside the database")
	}
	header, err := c.read(int64(id)*c.pageBytes, pageHeaderBytes)
	if err != nil {
		return page{}, err
	}
	end := id + 1 + uint64(binary.NativeEndian.Uint32(header[12:]))
	if binary.NativeEndian.Uint64(header) != id || end > uint64(len(c.used)) {
		return page{}, damagedPage(id, "has a wrong header")
	}
	for part := id; part < end; part++ {
		if c.used[part] {
			return page{}, damagedPage(part, "is used twice")
		}
		c.used[part] = true
	}
	return page{id: id, start: int64(id) * c.pageBytes, end: int64(end) * c.pageBytes}, nil
}

func (c *pageChecker) checkPage(ctx context.Context, p page, first, limit []byte, depth int) error {
	if depth > maxDepth {
		return damagedPage(p.id, "is too deep in its tree")
	}
	elements, isBranch, err := c.elements(p)
	if err != nil {
		return err
	}
	// Only the root of a bucket has no first key, and only that can be empty.
	if len(elements) == 0 && (isBranch || first != nil) {
		return damagedPage(p.id, "is empty")
	}
	for i, element := range elements {
		next := limit
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		switch {
		case bytes.Compare(element.key, first) < 0, next != nil && bytes.Compare(element.key, next) >= 0:
			return damagedPage(p.id, "has keys out of order")
		case isBranch:
			err = c.checkTree(ctx, element.child, element.key, next, depth+1)
		case element.bucket != nil:
			err = c.checkBucket(ctx, *element.bucket, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *pageChecker) checkBucket(ctx context.Context, value page, depth int) error {
	if value.end-value.start < bucketHeaderBytes {
		return damagedPage(value.id, "has a bucket that is cut short")
	}
	header, err := c.read(value.start, bucketHeaderBytes)
	if err != nil {
		return err
	}
	if root := binary.NativeEndian.Uint64(header); root != 0 {
		return c.checkTree(ctx, root, nil, nil, depth)
	}
	value.start += bucketHeaderBytes
	return c.checkPage(ctx, value, nil, nil, depth)
}

// elements relies on how bbolt writes a page: each key and value begins just where the one
// before it ends, and the first just after the table. So a wrong count or size cannot pass.
func (c *pageChecker) elements(p page) (elements []pageElement, isBranch bool, err error) {
	header, err := c.read(p.start, pageHeaderBytes)
	if err != nil {
		return nil, false, err
	}
	flags := binary.NativeEndian.Uint16(header[8:])
	count := int64(binary.NativeEndian.Uint16(header[10:]))
	tableStart := p.start + pageHeaderBytes
	offset := tableStart + count*pageElementBytes
	inTree := flags == branchPageFlag || flags == leafPageFlag
	if !inTree || offset > p.end {
		return nil, false, damagedPage(p.id, "has a wrong header")
	}
	table, err := c.read(tableStart, count*pageElementBytes)
	if err != nil {
		return nil, false, err
	}
	isBranch = flags == branchPageFlag
	for i := range count {
		entry := parseEntry(table[i*pageElementBytes:], isBranch)
		end := offset + entry.keyBytes + entry.valueBytes
		contiguous := tableStart+i*pageElementBytes+entry.position == offset
		validKey := entry.keyBytes > 0 && entry.keyBytes <= maxKeyBytes
		if !contiguous || !validKey || end > p.end {
			return nil, false, damagedPage(p.id, "has a wrong table of contents")
		}
		element := pageElement{child: entry.child}
		element.key, err = c.read(offset, entry.keyBytes)
		if err != nil {
			return nil, false, err
		}
		if entry.isBucket {
			element.bucket = &page{id: p.id, start: offset + entry.keyBytes, end: end}
		}
		elements = append(elements, element)
		offset = end
	}
	return elements, isBranch, nil
}

// tableEntry describes one element. position counts from the entry itself.
type tableEntry struct {
	position, keyBytes, valueBytes int64
	child                          uint64
	isBucket                       bool
}

func parseEntry(data []byte, isBranch bool) tableEntry {
	word := func(i int) int64 { return int64(binary.NativeEndian.Uint32(data[4*i:])) }
	if isBranch {
		return tableEntry{position: word(0), keyBytes: word(1), child: binary.NativeEndian.Uint64(data[8:])}
	}
	return tableEntry{isBucket: word(0)&bucketLeafFlag != 0, position: word(1), keyBytes: word(2), valueBytes: word(3)}
}
