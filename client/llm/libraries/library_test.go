package libraries

import (
	"context"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/stepkeep/stepkeep/client/llm"
)

// A model is how to reach the stand-in, and who hears each piece of an answer.
type model struct {
	url     string
	timeout time.Duration
	hear    func(string)
	// tries, if set, counts the library's requests.
	tries *int
}

func (m model) RoundTrip(req *http.Request) (*http.Response, error) {
	if m.tries != nil {
		*m.tries++
	}
	return new(llm.Transport).RoundTrip(req)
}

func (m model) openai() *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(m.url), option.WithAPIKey("stand-in"), option.WithRequestTimeout(m.timeout),
		option.WithHTTPClient(&http.Client{Transport: &m})))
}

func (m model) anthropic() *anthropic.Client {
	return new(anthropic.NewClient(anthropicoption.WithBaseURL(m.url), anthropicoption.WithAPIKey("stand-in"), anthropicoption.WithRequestTimeout(m.timeout),
		anthropicoption.WithHTTPClient(&http.Client{Transport: &m})))
}

func chat(prompt string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)}}
}

func message(prompt string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{Model: "m", MaxTokens: 9, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))}}
}

// calls has a call for each reply of that name in the vectors.
var calls = map[string]func(ctx context.Context, m model, prompt string) error{
	"chat": func(ctx context.Context, m model, prompt string) error {
		reply, err := m.openai().Chat.Completions.New(ctx, chat(prompt))
		if err == nil {
			m.hear(reply.Choices[0].Message.Content)
		}
		return err
	},
	"chat stream": func(ctx context.Context, m model, prompt string) error {
		stream := m.openai().Chat.Completions.NewStreaming(ctx, chat(prompt))
		defer stream.Close()
		for stream.Next() {
			for _, choice := range stream.Current().Choices {
				m.hear(choice.Delta.Content)
			}
		}
		return stream.Err()
	},
	"responses stream": func(ctx context.Context, m model, prompt string) error {
		stream := m.openai().Responses.NewStreaming(ctx, responses.ResponseNewParams{Model: "m", Instructions: openai.String(prompt)})
		defer stream.Close()
		for stream.Next() {
			m.hear(stream.Current().AsResponseOutputTextDelta().Delta)
		}
		return stream.Err()
	},
	"messages": func(ctx context.Context, m model, prompt string) error {
		reply, err := m.anthropic().Messages.New(ctx, message(prompt))
		if err == nil {
			m.hear(reply.Content[0].Text)
		}
		return err
	},
	"messages stream": func(ctx context.Context, m model, prompt string) error {
		stream := m.anthropic().Messages.NewStreaming(ctx, message(prompt))
		defer stream.Close()
		for stream.Next() {
			m.hear(stream.Current().Delta.Text)
		}
		return stream.Err()
	},
}

func ask(ctx context.Context, call string, m model, prompt string) (answer string, err error) {
	m.hear = func(piece string) { answer += piece }
	err = calls[call](ctx, m, prompt)
	return answer, err
}
