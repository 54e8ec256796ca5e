// Package jsoncheck checks that a value is JSON, in constant memory. It imports no other part of Stepkeep.
package jsoncheck

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// maxDepth is how deep JSON may nest, which is what Go's decoder reads back.
const maxDepth = 10_000

// A Checker checks one JSON document (RFC 8259, so also UTF-8) that comes
// in parts. The standard decoder would hold a whole string in memory, and a
// value may be one string of 256 MiB. The zero Checker is ready.
type Checker struct {
	expect  expectation
	offset  int
	closers []byte // of the arrays and objects that are open
	inKey   bool
	literal string // what is left of true, false or null
	digits  int    // how many of a \u escape are left
	char    []byte // the start of a multi-byte character
}

type expectation byte

const (
	aValue expectation = iota
	aValueOrCloser
	aKey
	aKeyOrCloser
	aColon
	aSeparator // or the end, outside any array or object
	inLiteral
	inString
	inEscape
	inHex
	inChar
	// The parts of a number. Those named "after" need another digit.
	afterMinus
	inZero
	inInteger
	afterPoint
	inFraction
	afterE
	afterExponentSign
	inExponent
)

// Document checks a document that is all in memory.
func Document[S string | []byte](document S) error {
	var c Checker
	if err := Feed(&c, document); err != nil {
		return err
	}
	return c.End()
}

// Feed checks the next part of the document.
func Feed[S string | []byte](c *Checker, part S) error {
	for i := 0; i < len(part); i++ {
		if c.expect == inString { // Nearly all the bytes of a large value are in strings.
			i += plainPrefix(part[i : len(part)-1])
		}
		if !c.step(part[i]) {
			if len(c.closers) > maxDepth {
				return fmt.Errorf("it nests more than %d deep", maxDepth)
			}
			return fmt.Errorf("unexpected %+q at byte %d", string([]byte{part[i]}), c.offset+i+1)
		}
	}
	c.offset += len(part)
	return nil
}

// plainPrefix returns how many bytes at the start of text stand for themselves in a string.
func plainPrefix[S string | []byte](text S) int {
	n := 0
	for ; n+8 <= len(text); n += 8 {
		b := text[n : n+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		if !allPlain(word) {
			break
		}
	}
	for n < len(text) && plain[text[n]] {
		n++
	}
	return n
}

// allPlain tests eight bytes at once. A subtraction sets the high bit of a byte that is below the
// subtrahend, and an exclusive or turns each byte of one value to zero.
func allPlain(word uint64) bool {
	const ones = 0x0101010101010101
	controls := word - ' '*ones
	quotes := (word ^ '"'*ones) - ones
	backslashes := (word ^ '\\'*ones) - ones
	return (word|controls|quotes|backslashes)&(0x80*ones) == 0
}

// plain marks the bytes that stand for themselves in a string.
var plain = func() (table [256]bool) {
	for b := ' '; b < utf8.RuneSelf; b++ {
		table[b] = b != '"' && b != '\\'
	}
	return table
}()

// End checks that the parts so far are a whole document.
func (c *Checker) End() error {
	if !c.step(' ') || c.expect != aSeparator || len(c.closers) > 0 {
		return errors.New("it ends too soon")
	}
	return nil
}

func (c *Checker) step(b byte) bool {
	switch {
	case c.expect >= afterMinus:
		return c.stepNumber(b)
	case c.expect >= inLiteral:
		return c.stepText(b)
	case b == ' ' || b == '\t' || b == '\n' || b == '\r':
		return true
	}
	var closer byte
	if n := len(c.closers); n > 0 {
		closer = c.closers[n-1]
	}
	switch {
	case closer != 0 && b == closer && (c.expect == aValueOrCloser || c.expect == aKeyOrCloser || c.expect == aSeparator):
		c.closers = c.closers[:len(c.closers)-1]
		return c.then(aSeparator)
	case c.expect == aSeparator:
		return b == ',' && (closer == ']' && c.then(aValue) || closer == '}' && c.then(aKey))
	case c.expect == aColon:
		return b == ':' && c.then(aValue)
	case c.expect == aKey || c.expect == aKeyOrCloser:
		c.inKey = true
		return b == '"' && c.then(inString)
	}
	return c.beginValue(b)
}

func (c *Checker) then(next expectation) bool {
	c.expect = next
	return true
}

func (c *Checker) beginValue(b byte) bool {
	switch b {
	case '[':
		c.closers = append(c.closers, ']')
		return len(c.closers) <= maxDepth && c.then(aValueOrCloser)
	case '{':
		c.closers = append(c.closers, '}')
		return len(c.closers) <= maxDepth && c.then(aKeyOrCloser)
	case '"':
		c.inKey = false
		return c.then(inString)
	case '-':
		return c.then(afterMinus)
	case 't':
		c.literal = "true"[1:]
	case 'f':
		c.literal = "false"[1:]
	case 'n':
		c.literal = "null"[1:]
	default:
		return c.then(afterMinus) && c.stepNumber(b)
	}
	return c.then(inLiteral)
}

func (c *Checker) stepText(b byte) bool {
	switch c.expect {
	case inLiteral:
		if b != c.literal[0] {
			return false
		}
		c.literal = c.literal[1:]
		return c.literal != "" || c.then(aSeparator)
	case inEscape:
		switch b {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
			return c.then(inString)
		}
		c.digits = 4
		return b == 'u' && c.then(inHex)
	case inHex:
		c.digits--
		return ('0' <= b && b <= '9' || 'a' <= b|0x20 && b|0x20 <= 'f') && (c.digits > 0 || c.then(inString))
	case inChar:
		c.char = append(c.char, b)
		return !utf8.FullRune(c.char) || utf8.Valid(c.char) && c.then(inString)
	default:
	}
	switch {
	case b == '"':
		return c.inKey && c.then(aColon) || c.then(aSeparator)
	case b == '\\':
		return c.then(inEscape)
	case b >= utf8.RuneSelf:
		c.char = c.char[:0]
		return c.then(inChar) && c.stepText(b)
	}
	return b >= ' '
}

func (c *Checker) stepNumber(b byte) bool {
	digit := '0' <= b && b <= '9'
	switch c.expect {
	case afterMinus:
		return b == '0' && c.then(inZero) || digit && c.then(inInteger)
	case afterPoint:
		return digit && c.then(inFraction)
	case afterE:
		return (b == '+' || b == '-') && c.then(afterExponentSign) || digit && c.then(inExponent)
	case afterExponentSign:
		return digit && c.then(inExponent)
	default:
	}
	switch {
	case digit:
		return c.expect != inZero
	case b == '.' && c.expect <= inInteger:
		return c.then(afterPoint)
	case b|0x20 == 'e' && c.expect != inExponent:
		return c.then(afterE)
	}
	return c.then(aSeparator) && c.step(b)
}
