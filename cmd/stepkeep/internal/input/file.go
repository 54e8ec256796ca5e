package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/token"
)

// ReadRaw reads a value's bytes from a file, or from standard input for "-".
func ReadRaw(path string) ([]byte, error) {
	return readFile(path, transform.Nop)
}

// ReadText is like [ReadRaw], but decodes a file that starts with a byte order mark.
func ReadText(path string) ([]byte, error) {
	return readFile(path, unicode.BOMOverride(transform.Nop))
}

// ReadJSON is like [ReadRaw], for one JSON document. The result is compact UTF-8, so it does
// not depend on how the file was saved or laid out.
func ReadJSON(path string) ([]byte, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	return FileJSON(path, text)
}

// FileJSON checks and compacts the text of the file at path.
func FileJSON(path string, text []byte) ([]byte, error) {
	compact, err := compactJSON(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not JSON: %w", Name(path), err)
	}
	return compact, nil
}

func readFile(path string, decoder transform.Transformer) ([]byte, error) {
	file, err := Open(path)
	if err != nil {
		return nil, err
	}
	if file != os.Stdin {
		defer file.Close()
	}
	tooLarge := fmt.Errorf("%s is over the limit of %s for a value", Name(path), display.Size(limit.Value))
	if info, err := file.Stat(); err == nil && info.Size() > limit.Value {
		return nil, tooLarge
	}
	// A pipe has no size until it has been read.
	decoded := transform.NewReader(file, decoder)
	data, err := io.ReadAll(io.LimitReader(decoded, limit.Value+1))
	if len(data) > limit.Value {
		return nil, tooLarge
	}
	return data, err
}

// Open opens a file, or returns standard input for "-".
func Open(path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return os.Open(path)
}

// Name returns what a message calls the file at path.
func Name(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// compactJSON removes the space between tokens and changes nothing else, so
// numbers keep every digit. An error gives the line and column.
func compactJSON(text []byte) ([]byte, error) {
	for offset := 0; offset < len(text); {
		r, size := utf8.DecodeRune(text[offset:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return nil, fmt.Errorf("%s: byte 0x%02X is not UTF-8 text; save it as UTF-8", position(text, offset), text[offset])
		}
		offset += size
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("it is empty")
	}
	// Unmarshal knows where an error is, and Compact does not.
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset := int(syntax.Offset) - 1
		// The error would show one byte of a curly quote or a no-break space.
		if r, _ := utf8.DecodeRune(text[offset:]); r >= utf8.RuneSelf && r != utf8.RuneError {
			return nil, fmt.Errorf("%s: invalid character %q (%U)", position(text, offset), r, r)
		}
		return nil, fmt.Errorf("%s: %w%s", position(text, offset), syntax, likelyCause(text[:offset], text[offset:]))
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

// likelyCause returns a hint for the mistakes that people and models most often make in JSON, or "".
func likelyCause(before, rest []byte) string {
	starts := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return bytes.HasPrefix(rest, []byte(prefix)) })
	}
	switch {
	case starts("}", "]") && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		return "; remove the comma before it"
	case starts("//", "/*"):
		return "; JSON has no comments"
	case starts("```"):
		return "; remove the Markdown fence"
	case starts("NaN", "Infinity"):
		return "; JSON has no NaN or Infinity"
	}
	return ""
}

func position(text []byte, offset int) string {
	before := text[:offset]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte("\n")), 1+utf8.RuneCount(line))
}

// ReadTokens reads and checks a file of tokens.
func ReadTokens(path string) (token.File, error) {
	document, err := ReadJSON(path)
	if err != nil {
		return token.File{}, err
	}
	file, err := token.Parse(document)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return file, err
}
