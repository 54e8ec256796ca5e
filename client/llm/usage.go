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
	// creates is false for a request that only looks at an earlier reply, or cancels one.
	creates bool
	// costsTokens is set if the request makes a model do work.
	costsTokens  bool
	inBackground bool
	// These are estimates, and are 0 unless the request costs tokens.
	promptTokens uint32
	outputTokens float64

	// counts has the newest value of each count, since a stream reports running totals.
	counts     map[string]float64
	iterations []any
	messages   int
	// job is the ID of a reply that is made in the background. status is that job's latest status.
	job, status string
}

func newUsage(req *http.Request, asked message, body []byte) *usage {
	path := req.URL.Path
	hasModel := asked["model"] != nil || modelInPath.MatchString(path)
	hasField := func(name string) bool { return asked[name] != nil }
	hasPrompt := slices.ContainsFunc(promptNames, hasField) || strings.HasSuffix(path, "/responses")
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

// note takes the counts from one message of the reply, wherever its provider puts them.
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

// tokens returns the number of tokens that the reply reports. Anthropic's top-level counts leave
// out compactions, advisors and a model that declined, so its iterations are counted too.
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
	// final is set for the final cost of a job. That replaces the job's reservation, so it is spent
	// even if it is 0.
	final bool
}

// An ending is how far a reply came.
type ending int

const (
	// refused is for a request that never left, or whose status says that no model worked on it.
	refused ending = iota
	// lost is for a request that was sent, and whose reply was not streamed and did not arrive.
	lost
	// brokeOff is for a stream that stopped before its last event.
	brokeOff
	answered
)

// cost returns what to spend for the call. It estimates whatever the reply did not report.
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

// costOfJob returns the cost of a background job. Every call about one job gets the same ID, since
// each poll after the job's end reports its cost again.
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

// A chat stream reports its usage only if its request has the option include_usage. askingForUsage
// returns the request's body with that option added. It returns nil for any other request, and for
// one whose body is signed.
func askingForUsage(req *http.Request, asked message, body []byte) []byte {
	options, _ := asked["stream_options"].(message)
	signature := cmp.Or(req.Header.Get("X-Amz-Date"), req.Header.Get("Content-Digest"))
	isChatStream := strings.HasSuffix(req.URL.Path, "/completions") && asked["stream"] == true
	if !isChatStream || options["include_usage"] == true || signature != "" {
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

// refusesUsage reports whether a server has refused a request because of include_usage.
func refusesUsage(status int, body []byte) bool {
	isNamed := bytes.Contains(body, []byte("stream_options")) || bytes.Contains(body, []byte("include_usage"))
	return isNamed && (status == http.StatusBadRequest || status == http.StatusUnprocessableEntity)
}

var (
	noChoices = regexp.MustCompile(`"choices":\s*\[\s*\]`)
	someUsage = regexp.MustCompile(`"usage":\s*\{`)
	nullUsage = regexp.MustCompile(`,\s*"usage":\s*null`)
)

// withoutUsage returns an event as it would be without include_usage. Code that has not asked for
// usage may count on every chunk having a choice.
func withoutUsage(event []byte) []byte {
	if noChoices.Match(event) && someUsage.Match(event) {
		return nil
	}
	return nullUsage.ReplaceAll(event, nil)
}
