// This agent streams two answers from a model, and is shut down halfway through
// the second. When it resumes, the first comes from the journal.
//
// It needs no key and no sidecar: it runs its own, and the model is a stand-in
// with canned answers.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm"
	"github.com/stepkeep/stepkeep/sidecar"
)

// durable is the one line. Give it to a model's library, or use it as it is.
var durable = &http.Client{Transport: &llm.Transport{}}

// ask streams an answer in the format of OpenAI's chat completions.
func ask(ctx context.Context, url, prompt string, hear func(string)) (answer string, err error) {
	body, _ := json.Marshal(chatRequest{Model: "stand-in", Stream: true, Messages: []message{{"user", prompt}}})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := durable.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", errors.New(resp.Status)
	}
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		var chunk struct{ Choices []struct{ Delta message } }
		if json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte("data:")), &chunk) == nil && len(chunk.Choices) > 0 {
			answer += chunk.Choices[0].Delta.Content
			hear(chunk.Choices[0].Delta.Content)
		}
	}
	return answer, lines.Err()
}

// execute runs the workflow, and shuts down on hearing the given word.
func execute(c *client.Client, url, lastWord string) error {
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	hear := func(word string) {
		fmt.Print(word)
		if word == lastWord {
			shutDown()
		}
	}
	_, err := client.Execute(ctx, c, "trip", func(ctx context.Context) (string, error) {
		city, err := ask(ctx, url, "Pick a city.", hear)
		if err != nil {
			return "", err
		}
		return ask(ctx, url, "Plan a day. "+city, hear)
	}, client.Budget("tokens", 10_000))
	return err
}

func run() error {
	dir, err := os.MkdirTemp("", "stepkeep-llm-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	slog.SetLogLoggerLevel(slog.LevelWarn) // the sidecar's routine lines would break up the output
	s, err := sidecar.Start(sidecar.Config{DataDir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer s.Close()
	c, err := client.Dial(s.Addr())
	if err != nil {
		return err
	}
	defer c.Close()
	model := startStandIn()
	defer model.Close()

	fmt.Println("The model is a stand-in with canned answers.")
	if err := execute(c, model.URL, " tram,"); !errors.Is(err, context.Canceled) {
		return errors.Join(errors.New("the agent was not shut down"), err)
	}
	fmt.Printf("\n-- shut down after %d requests\n", model.requests.Swap(0))
	if err := execute(c, model.URL, ""); err != nil {
		return err
	}
	fmt.Printf("-- resumed, and finished with %d request\n", model.requests.Load())
	return nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
