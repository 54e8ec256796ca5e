package llm

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// The names that providers give to counts of tokens. A total is used if there is one.
var (
	totalNames = []string{"total_tokens", "totalTokens", "totalTokenCount"}
	partNames  = []string{
		"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "cache_creation_input_tokens", "cache_read_input_tokens",
		"prompt_eval_count", "eval_count", "inputTokens", "outputTokens",
		"promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount", "toolUsePromptTokenCount",
	}
	countNames = slices.Concat(totalNames, partNames)
)

var (
	promptNames = []string{"messages", "prompt", "contents", "content", "input", "inputs", "instances", "requests"}
	modelInPath = regexp.MustCompile(`/(models?|deployments)/`)
	// tokenlessPath is for calls that are free, or not priced by the token.
	tokenlessPath = regexp.MustCompile(`(?i)(count[-_]?tokens|input_tokens|tokenize|moderations|audio/speech|images/\w+)$`)
)

// A usage finds what a call has cost, from the messages of its reply.
type usage struct {
	// creates is false for a request that only looks at an earlier reply, or cancels it.
	creates bool
	// costsTokens is set if the request has a model work.
	costsTokens  bool
	inBackground bool
	// These are estimates, and are 0 unless the request costs tokens.
	promptTokens uint32
	outputTokens float64

	// counts has the newest of each, since a stream reports running totals.
	counts     map[string]float64
	iterations []any
	messages   int
	// job is the ID of a reply that is made in the background, and status is its newest.
	job, status string
}

func newUsage(req *http.Request, asked message, body []byte) *usage {
	path := req.URL.Path
	hasModel := asked["model"] != nil || modelInPath.MatchString(path)
	hasPrompt := slices.ContainsFunc(promptNames, func(name string) bool { return asked[name] != nil }) || strings.HasSuffix(path, "/responses")
	u := &usage{
		creates:      req.Method == http.MethodPost && !strings.HasSuffix(path, "/cancel"),
		costsTokens:  hasModel && hasPrompt && !tokenlessPath.MatchString(path) || strings.HasSuffix(path, "/batches"),
		inBackground: asked["background"] == true,
		counts:       map[string]float64{},
	}
	if u.creates && u.costsTokens {
		u.promptTokens = promptTokens(body)
		u.outputTokens = outputTokens(path, asked)
	}
	return u
}

func (u *usage) note(m message) {
	if len(m) == 0 {
		return
	}
	u.messages++
	for _, name := range []string{"prompt_eval_count", "eval_count"} {
		if n, ok := m[name].(float64); ok {
			u.counts[name] = n
		}
	}
	for _, holder := range []any{m, m["message"], m["response"], m["interaction"], m["x_groq"], m["delta"]} {
		holder, _ := holder.(message)
		reported, _ := holder["usage"].(message)
		meta, _ := holder["meta"].(message)
		for _, counts := range []any{reported, reported["billed_units"], meta["billed_units"], holder["usageMetadata"]} {
			maps.Copy(u.counts, countsIn(counts))
		}
		if iterations, ok := reported["iterations"].([]any); ok {
			u.iterations = iterations
		}
	}
	if response, ok := m["response"].(message); ok {
		u.noteJob(response)
	} else if m["object"] == "response" || m["object"] == "interaction" {
		u.noteJob(m)
	}
}

func (u *usage) noteJob(response message) {
	background, isSaid := response["background"].(bool)
	if background || !isSaid && (u.inBackground || !u.creates) {
		u.job, _ = response["id"].(string)
		u.status, _ = response["status"].(string)
	}
}

func countsIn(v any) map[string]float64 {
	fields, _ := v.(message)
	counts := map[string]float64{}
	for _, name := range countNames {
		if n, ok := fields[name].(float64); ok {
			counts[name] = n
		}
	}
	return counts
}

func total(counts map[string]float64) (sum float64) {
	for _, name := range totalNames {
		if n, ok := counts[name]; ok {
			return n
		}
	}
	for _, n := range counts {
		sum += n
	}
	return sum
}

// tokens adds Anthropic's iterations. Its own counts leave out compactions, advisors, and a model that declined.
func (u *usage) tokens() float64 {
	withExtras := total(u.counts)
	ofIterations := 0.0
	for _, iteration := range u.iterations {
		fields, _ := iteration.(message)
		n := total(countsIn(fields))
		ofIterations += n
		if fields["type"] == "compaction" || fields["type"] == "advisor_message" {
			withExtras += n
		}
	}
	return max(withExtras, ofIterations)
}

// A cost is an amount to spend. The sidecar counts each ID once.
type cost struct {
	id, unit string
	amount   float64
	// final is set for the final cost of a job, which replaces its reservation even if it is 0.
	final bool
}

// An ending is how far a reply came.
type ending int

const (
	// refused is for a request that never left, or whose status says that no model worked on it.
	refused ending = iota
	// lost is for a request that was sent, and whose reply was not streamed and did not arrive.
	lost
	brokeOff
	answered
)

func (u *usage) cost(end ending) cost {
	if u.job != "" {
		return u.costOfJob()
	}
	c := cost{id: rand.Text(), unit: "tokens"}
	switch {
	case !u.creates:
	case u.costsTokens && end == brokeOff && len(u.counts) > 0: // The output is reported last.
		c.amount = u.tokens() + float64(u.messages)
	case len(u.counts) > 0:
		c.amount = u.tokens()
	case !u.costsTokens:
	case end == answered:
		c.unit = "unmetered_calls"
		c.amount = 1
	case end == brokeOff:
		c.amount = float64(u.promptTokens) + float64(u.messages)
	case end == lost:
		c.amount = float64(u.promptTokens) + u.outputTokens
	}
	return c
}

// costOfJob has the same ID for every call about a job, since each poll after its end reports it again.
func (u *usage) costOfJob() cost {
	id := digest([]byte(u.job))
	switch {
	case u.status == "queued" || u.status == "in_progress":
		return cost{id: id, unit: "reserved_tokens", amount: float64(u.promptTokens) + u.outputTokens}
	case len(u.counts) > 0:
		return cost{id: id, unit: "tokens", amount: u.tokens(), final: true}
	case u.status == "completed":
		return cost{id: id, unit: "unmetered_calls", amount: 1, final: true}
	}
	return cost{}
}

// askingForUsage returns the body of a chat stream's request with include_usage, which such a
// stream needs to report any. It returns nil for another request, or one whose body is signed.
func askingForUsage(req *http.Request, asked message, body []byte) []byte {
	options, _ := asked["stream_options"].(message)
	signature := cmp.Or(req.Header.Get("X-Amz-Date"), req.Header.Get("Content-Digest"))
	if !strings.HasSuffix(req.URL.Path, "/completions") || asked["stream"] != true || options["include_usage"] == true || signature != "" {
		return nil
	}
	changed := message{}
	maps.Copy(changed, options)
	changed["include_usage"] = true

	// Raw fields keep their numbers and their order. None of this can fail, since the body has been parsed.
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(body, &fields)
	fields["stream_options"], _ = json.Marshal(changed)
	body, _ = json.Marshal(fields)
	return body
}

// refusesUsage reports whether a server has refused a request for having that option.
func refusesUsage(status int, body []byte) bool {
	isNamed := bytes.Contains(body, []byte("stream_options")) || bytes.Contains(body, []byte("include_usage"))
	return isNamed && (status == http.StatusBadRequest || status == http.StatusUnprocessableEntity)
}

var (
	noChoices = regexp.MustCompile(`"choices":\s*\[\s*\]`)
	someUsage = regexp.MustCompile(`"usage":\s*\{`)
	nullUsage = regexp.MustCompile(`,\s*"usage":\s*null`)
)

// withoutUsage returns an event as it would be without that option. Code that
// has not asked for usage may count on every chunk having a choice.
func withoutUsage(event []byte) []byte {
	if noChoices.Match(event) && someUsage.Match(event) {
		return nil
	}
	return nullUsage.ReplaceAll(event, nil)
}
