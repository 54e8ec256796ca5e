package main

func Example() {
	main()
	// Output:
	// The model is a stand-in with canned answers.
	// Go to Lisbon.
	// Ride the tram,
	// -- shut down after 2 requests
	// Go to Lisbon.
	// Ride the tram, then eat.
	// -- resumed, and finished with 1 request
}
